//! Arrow columns of strings or bytes, taken through the PyCapsule interface and read in place.

use std::ffi::CStr;

use arrow_array::cast::AsArray;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::ffi_stream::ArrayStreamReader;
use arrow_array::{Array, ArrayRef, BinaryArray, BinaryViewArray, FixedSizeBinaryArray, LargeBinaryArray, make_array};
use arrow_schema::{ArrowError, DataType};
use pyo3::exceptions::{PyImportError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::{Failure, Result, invalid};
use crate::interpreter::call;

/// The arrays of one column or table, in order. Taking the next can wait for its producer.
pub type Arrays = Box<dyn Iterator<Item = Result<ArrayRef>> + Send>;

/// `None` if `object` offers no Arrow data.
#[allow(unsafe_code)]
pub fn import(object: &Bound<'_, PyAny>) -> Result<Option<Arrays>> {
    let py = object.py();
    if let Some(export) = object.getattr_opt(intern!(py, "__arrow_c_array__"))? {
        let (schema, array): (Bound<'_, PyAny>, Bound<'_, PyAny>) = call(&export, ())?.extract()?;
        let schema_pointer = pointer::<FFI_ArrowSchema>(&schema, c"arrow_schema")?;
        let array_pointer = pointer::<FFI_ArrowArray>(&array, c"arrow_array")?;
        // SAFETY: by the PyCapsule interface, capsules with these names hold a schema and an array that agree. Both
        // capsules are alive. The array is moved out, which leaves its capsule nothing to release.
        let data = unsafe { from_ffi(FFI_ArrowArray::from_raw(array_pointer), &*schema_pointer) };
        return Ok(Some(Box::new([data.map(make_array).map_err(unreadable)].into_iter())));
    }
    let Some(export) = object.getattr_opt(intern!(py, "__arrow_c_stream__"))? else { return Ok(None) };
    let stream = match call(&export, ()) {
        // pandas exports only through pyarrow. Without that, a Series is an iterable like any other.
        Err(error) if error.is_instance_of::<PyImportError>(py) && !object.hasattr("columns")? => return Ok(None),
        stream => stream?,
    };
    // SAFETY: the same, for a stream.
    let arrays = unsafe { ArrayStreamReader::from_raw(pointer(&stream, c"arrow_array_stream")?) };
    Ok(Some(Box::new(arrays.map_err(unreadable)?.map(|array| array.map_err(unreadable)))))
}

fn pointer<T>(capsule: &Bound<'_, PyAny>, name: &CStr) -> PyResult<*mut T> {
    Ok(capsule.cast::<PyCapsule>()?.pointer_checked(Some(name))?.cast().as_ptr())
}

fn unreadable(error: ArrowError) -> Failure {
    invalid(format!("cannot read the Arrow data: {error}"))
}

/// Byte strings by row, none of them null.
pub enum Column {
    Small(BinaryArray),
    Large(LargeBinaryArray),
    Views(BinaryViewArray),
    Fixed(FixedSizeBinaryArray),
    Dictionary { indexes: Vec<usize>, entries: Box<Column> },
    Repeated(nopedb::Value),
}

impl Column {
    /// The columns of a table, or the array as one column. Errors count the rows from `first_row`.
    pub fn all_of(array: &ArrayRef, first_row: usize) -> Result<Vec<Self>> {
        let refuse_nulls = |array: &ArrayRef| {
            let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
            match nulls.and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
                Some(row) => Err(invalid(format!("row {} is null; drop or fill the nulls first", first_row + row))),
                None => Ok(()),
            }
        };
        let arrays = array.as_struct_opt().map_or(std::slice::from_ref(array), |table| table.columns());
        let columns = arrays.iter().map(Self::new).collect::<Result<_>>()?;
        arrays.iter().chain([array]).try_for_each(refuse_nulls)?;
        Ok(columns)
    }

    fn new(array: &ArrayRef) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Binary => Self::Small(array.as_binary().clone()),
            DataType::Utf8 => Self::Small(array.as_string().clone().into()),
            DataType::LargeBinary => Self::Large(array.as_binary().clone()),
            DataType::LargeUtf8 => Self::Large(array.as_string().clone().into()),
            DataType::BinaryView => Self::Views(array.as_binary_view().clone()),
            DataType::Utf8View => Self::Views(array.as_string_view().clone().to_binary_view()),
            DataType::FixedSizeBinary(_) => Self::Fixed(array.as_fixed_size_binary().clone()),
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                let entries = Box::new(Self::new(dictionary.values())?);
                let indexes = if dictionary.values().is_empty() { Vec::new() } else { dictionary.normalized_keys() };
                Self::Dictionary { indexes, entries }
            }
            // An empty column with no type of its own has this one. Any row of it is refused as null.
            DataType::Null => Self::Repeated(Default::default()),
            other => {
                let message = format!("expected an Arrow column of strings or bytes, not of {other}");
                return Err(PyTypeError::new_err(message).into());
            }
        })
    }

    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        match self {
            Self::Small(array) => array.value(row),
            Self::Large(array) => array.value(row),
            Self::Views(array) => array.value(row),
            Self::Fixed(array) => array.value(row),
            Self::Dictionary { indexes, entries } => entries.get(indexes[row]),
            Self::Repeated(bytes) => bytes,
        }
    }
}
