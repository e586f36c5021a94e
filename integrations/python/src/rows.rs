//! Many keys or pairs, from an Arrow column or any iterable.
//!
//! 1. A `Reader` makes blocks of columns. Arrow data stays where it is. Python's objects are copied, a group at a
//!    time, so that they can be used without the GIL.
//! 2. [`Rows`] lines the blocks of keys up with those of values, as [`Chunk`]s.
//! 3. [`in_groups`] hands the rows on in bounded groups, and looks for Ctrl-C between them.

use std::sync::Arc;

use arrow_array::builder::LargeBinaryBuilder;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyIterator, PyList, PyMemoryView, PyString, PyTuple};

use crate::arguments::{Bytes, wrong_type};
use crate::arrow::{self, Arrays, Column};
use crate::error::{Result, invalid};
use crate::interpreter::{call_own, next};

/// A group ends at whichever comes first. It shares one sync, and a larger one would outgrow the processor's cache.
const GROUP_ROWS: usize = 1 << 14;
const GROUP_BYTES: usize = 16 << 20;

pub type Pair<'a> = (&'a [u8], &'a [u8]);

/// What a row of the input may be.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Single,
    Pair,
    /// A pair, or a key alone, whose value is empty.
    Either,
}

enum Input<'py> {
    Arrow(Arrays),
    Objects(Bound<'py, PyIterator>),
    Ended,
}

struct Reader<'py> {
    py: Python<'py>,
    input: Input<'py>,
    shape: Shape,
    /// The current block, and the part of it that has not been taken.
    columns: Vec<Arc<Column>>,
    unread: std::ops::Range<usize>,
    /// The rows of all blocks so far.
    row_count: usize,
}

fn is_one_string(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyString>()
        || object.is_instance_of::<PyBytes>()
        || object.is_instance_of::<PyByteArray>()
        || object.is_instance_of::<PyMemoryView>()
}

/// `iter(rows)`, unless that would give the letters of one key. Where pairs are taken, a mapping gives its items.
pub fn iterate<'py>(rows: &Bound<'py, PyAny>, shape: Shape) -> Result<Bound<'py, PyIterator>> {
    if is_one_string(rows) {
        return Err(wrong_type("an iterable of keys, such as a list", rows).into());
    }
    Ok(call_own(rows.py(), "iterate", (rows, shape != Shape::Single))?.cast_into().map_err(PyErr::from)?)
}

impl<'py> Reader<'py> {
    fn new(object: &Bound<'py, PyAny>, shape: Shape) -> Result<Self> {
        let input = if object.is_exact_instance_of::<PyList>() {
            Input::Objects(object.try_iter()?)
        } else if let Some(arrays) = arrow::import(object)? {
            Input::Arrow(arrays)
        } else {
            Input::Objects(iterate(object, shape)?)
        };
        Ok(Self { py: object.py(), input, shape, columns: Vec::new(), unread: 0..0, row_count: 0 })
    }

    /// How many rows can be taken from the current block. It is 0 only at the end.
    fn available(&mut self) -> Result<usize> {
        while self.unread.is_empty() {
            self.py.check_signals()?;
            let (columns, len) = match &mut self.input {
                Input::Ended => return Ok(0),
                Input::Arrow(arrays) => match self.py.detach(|| arrays.next()).transpose()? {
                    Some(array) => (self.arrow_columns(&array)?, array.len()),
                    None => {
                        self.input = Input::Ended;
                        return Ok(0);
                    }
                },
                Input::Objects(objects) => {
                    let objects = objects.clone();
                    self.copy_objects(&objects)?
                }
            };
            self.columns = columns.into_iter().map(Arc::new).collect();
            self.unread = 0..len;
            self.row_count += len;
        }
        Ok(self.unread.len())
    }

    fn arrow_columns(&self, array: &arrow_array::ArrayRef) -> Result<Vec<Column>> {
        let first_row = self.row_count;
        let columns = self.py.detach(|| Column::all_of(array, first_row))?;
        let expected = match (self.shape, columns.len()) {
            (Shape::Single | Shape::Either, 1) | (Shape::Pair | Shape::Either, 2) => return Ok(columns),
            (Shape::Single, _) => "one column",
            _ => "a table of two columns, the keys and the values",
        };
        Err(PyTypeError::new_err(format!("expected {expected}, and got {}", columns.len())).into())
    }

    fn copy_objects(&mut self, objects: &Bound<'py, PyIterator>) -> Result<(Vec<Column>, usize)> {
        let mut builders = [(); 2].map(|()| LargeBinaryBuilder::with_capacity(0, 0));
        let [keys, values] = &mut builders;
        let mut len = 0;
        while len < GROUP_ROWS && keys.values_slice().len() + values.values_slice().len() < GROUP_BYTES {
            let Some(object) = next(objects)? else {
                self.input = Input::Ended;
                break;
            };
            self.copy_row(&object, keys, values).map_err(|error| at_row(self.py, error, self.row_count + len))?;
            len += 1;
        }
        let column_count = if self.shape == Shape::Single { 1 } else { 2 };
        Ok((builders[..column_count].iter_mut().map(|builder| Column::Large(builder.finish())).collect(), len))
    }

    #[inline]
    fn copy_row(
        &self,
        row: &Bound<'py, PyAny>,
        keys: &mut LargeBinaryBuilder,
        values: &mut LargeBinaryBuilder,
    ) -> PyResult<()> {
        if self.shape == Shape::Single {
            keys.append_value(row.extract::<Bytes<'_>>()?);
        } else if row.is_instance_of::<PyTuple>() || row.is_instance_of::<PyList>() {
            if row.len()? != 2 {
                return Err(PyTypeError::new_err(format!("expected a key and a value, not {} items", row.len()?)));
            }
            keys.append_value(row.get_item(0)?.extract::<Bytes<'_>>()?);
            values.append_value(row.get_item(1)?.extract::<Bytes<'_>>()?);
        } else if self.shape == Shape::Either {
            keys.append_value(row.extract::<Bytes<'_>>()?);
            values.append_value([]);
        } else {
            return Err(wrong_type("a (key, value) pair", row));
        }
        Ok(())
    }

    /// The next `len` rows of each column of the current block.
    fn take(&mut self, len: usize) -> impl Iterator<Item = Part> {
        let start = self.unread.start;
        self.unread.start += len;
        self.columns.iter().map(move |column| Part { column: column.clone(), start })
    }
}

#[cold]
fn at_row(py: Python<'_>, error: PyErr, row: usize) -> PyErr {
    let message = format!("row {row}: {}", error.value(py));
    if error.is_instance_of::<PyTypeError>(py) { PyTypeError::new_err(message) } else { invalid(message).into() }
}

#[derive(Clone)]
struct Part {
    column: Arc<Column>,
    start: usize,
}

impl Part {
    fn repeating(bytes: &[u8]) -> Self {
        Self { column: Arc::new(Column::Repeated(bytes.into())), start: 0 }
    }

    #[inline]
    fn get(&self, row: usize) -> &[u8] {
        self.column.get(self.start + row)
    }
}

pub struct Chunk {
    keys: Part,
    values: Part,
    len: usize,
}

impl Chunk {
    pub fn pairs(&self) -> impl Iterator<Item = Pair<'_>> {
        (0..self.len).map(|row| (self.keys.get(row), self.values.get(row)))
    }
}

pub struct Rows<'py> {
    keys: Reader<'py>,
    values: Option<Reader<'py>>,
    /// The value of the rows that get none from either reader.
    shared_value: Part,
}

impl<'py> Rows<'py> {
    pub fn new(rows: &Bound<'py, PyAny>, shape: Shape) -> Result<Self> {
        Ok(Self { keys: Reader::new(rows, shape)?, values: None, shared_value: Part::repeating(b"") })
    }

    /// Pairs or keys; or keys, with a column of `values` or one value for all.
    pub fn with_values(rows: &Bound<'py, PyAny>, values: Option<&Bound<'py, PyAny>>) -> Result<Self> {
        let Some(values) = values else { return Self::new(rows, Shape::Either) };
        let keys = Self::new(rows, Shape::Single)?;
        if is_one_string(values) {
            return Ok(Self { shared_value: Part::repeating(&values.extract::<Bytes<'_>>()?), ..keys });
        }
        Ok(Self { values: Some(Reader::new(values, Shape::Single)?), ..keys })
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let key_count = self.keys.available()?;
        let value_count = self.values.as_mut().map_or(Ok(key_count), Reader::available)?;
        if (key_count == 0) != (value_count == 0) {
            let (more, fewer) = if key_count == 0 { ("values", "keys") } else { ("keys", "values") };
            return Err(invalid(format!("there are more {more} than {fewer}")));
        }
        let len = key_count.min(value_count);
        let mut parts = self.keys.take(len).chain(self.values.iter_mut().flat_map(|values| values.take(len)));
        let Some(keys) = parts.next().filter(|_| len > 0) else { return Ok(None) };
        Ok(Some(Chunk { keys, values: parts.next().unwrap_or_else(|| self.shared_value.clone()), len }))
    }

    /// [`in_groups`] for all rows, in bounded memory.
    pub fn for_each_group(mut self, mut work: impl FnMut(&[Pair<'_>]) -> Result<()>) -> Result<()> {
        while let Some(chunk) = self.next_chunk()? {
            in_groups(self.keys.py, chunk.pairs(), &mut work)?;
        }
        Ok(())
    }
}

pub fn in_groups<'a>(
    py: Python<'_>,
    mut pairs: impl Iterator<Item = Pair<'a>>,
    mut work: impl FnMut(&[Pair<'a>]) -> Result<()>,
) -> Result<()> {
    let mut group = Vec::new();
    loop {
        let mut bytes = 0;
        for (key, value) in pairs.by_ref().take(GROUP_ROWS) {
            group.push((key, value));
            bytes += key.len() + value.len();
            if bytes >= GROUP_BYTES {
                break;
            }
        }
        if group.is_empty() {
            return Ok(());
        }
        py.check_signals()?;
        work(&group)?;
        group.clear();
    }
}

pub fn keys_of<'a>(group: &[Pair<'a>]) -> impl Iterator<Item = &'a [u8]> {
    group.iter().map(|&(key, _)| key)
}

/// What `ask` says of each of `keys`, in order.
pub fn ask_all<T>(keys: &Bound<'_, PyAny>, mut ask: impl FnMut(&[Pair<'_>]) -> Result<Vec<T>>) -> Result<Vec<T>> {
    let mut answers = Vec::new();
    Rows::new(keys, Shape::Single)?.for_each_group(|group| ask(group).map(|some| answers.extend(some)))?;
    Ok(answers)
}
