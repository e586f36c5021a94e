//! Arrow columns of strings or bytes, taken through the PyCapsule interface and read in place.

use std::ffi::CStr;

use arrow_array::cast::AsArray;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::ffi_stream::ArrayStreamReader;
use arrow_array::{Array, ArrayRef, BinaryArray, BinaryViewArray, FixedSizeBinaryArray, LargeBinaryArray, make_array};
use arrow_schema::{ArrowError, DataType};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::{Failure, Result, invalid};
use crate::interpreter::call_own;

/// The arrays of one column or table, in order. Taking the next can wait for its producer.
pub type Arrays = Box<dyn Iterator<Item = Result<ArrayRef>> + Send>;

/// `None` if `object` offers no Arrow data.
#[allow(unsafe_code)]
pub fn import(object: &Bound<'_, PyAny>) -> Result<Option<Arrays>> {
    let capsules: Vec<Bound<'_, PyAny>> = call_own(object.py(), "export_arrow", (object,))?.extract()?;
    match &capsules[..] {
        [schema, array] => {
            let schema = pointer::<FFI_ArrowSchema>(schema, c"arrow_schema")?;
            let array = pointer::<FFI_ArrowArray>(array, c"arrow_array")?;
            // SAFETY: by the PyCapsule interface, capsules with these names hold a schema and an array that agree.
            // Both capsules are alive. The array is moved out, which leaves its capsule nothing to release.
            let data = unsafe { from_ffi(FFI_ArrowArray::from_raw(array), &*schema) };
            Ok(Some(Box::new([data.map(make_array).map_err(unreadable)].into_iter())))
        }
        [stream] => {
            // SAFETY: the same, for a stream.
            let arrays = unsafe { ArrayStreamReader::from_raw(pointer(stream, c"arrow_array_stream")?) };
            Ok(Some(Box::new(arrays.map_err(unreadable)?.map(|array| array.map_err(unreadable)))))
        }
        _ => Ok(None),
    }
}

fn pointer<T>(capsule: &Bound<'_, PyAny>, name: &CStr) -> PyResult<*mut T> {
    Ok(capsule.cast::<PyCapsule>()?.pointer_checked(Some(name))?.cast().as_ptr())
}

fn unreadable(error: ArrowError) -> Failure {
    invalid(format!("cannot read the Arrow data: {error}"))
}

/// Importing checks no offset or index. Text is checked as bytes, since it need not be UTF-8 to be a key.
fn validated<A: Array>(array: A) -> Result<A> {
    array.to_data().validate_data().map_err(unreadable).map(|()| array)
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
        arrays.iter().chain([array]).try_for_each(refuse_nulls)?;
        arrays.iter().map(Self::new).collect()
    }

    fn new(array: &ArrayRef) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Binary => Self::Small(validated(array.as_binary().clone())?),
            DataType::Utf8 => Self::Small(validated(array.as_string().clone().into())?),
            DataType::LargeBinary => Self::Large(validated(array.as_binary().clone())?),
            DataType::LargeUtf8 => Self::Large(validated(array.as_string().clone().into())?),
            DataType::BinaryView => Self::Views(validated(array.as_binary_view().clone())?),
            DataType::Utf8View => Self::Views(validated(array.as_string_view().clone().to_binary_view())?),
            DataType::FixedSizeBinary(_) => Self::Fixed(validated(array.as_fixed_size_binary().clone())?),
            DataType::Dictionary(..) => {
                let array = validated(array.clone())?;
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
