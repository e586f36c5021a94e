//! Keys, values, ranges and durations, as Python gives and gets them.

use std::borrow::Cow;
use std::ops::{Bound as Limit, Deref};
use std::time::{Duration, SystemTime};

use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDelta, PyMemoryView, PyString};

use crate::error::{Failure, Result, invalid};

/// A key or a value. `bytes` and `str` are borrowed. Any other buffer is copied, since it may have gaps, or be
/// changed by another thread once the GIL is released.
pub struct Bytes<'a>(Cow<'a, [u8]>);

impl<'a, 'py> FromPyObject<'a, 'py> for Bytes<'a> {
    type Error = PyErr;

    #[inline(always)]
    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        if object.is_exact_instance_of::<PyBytes>() {
            Ok(Self(Cow::Borrowed(object.extract::<&[u8]>()?)))
        } else if object.is_instance_of::<PyString>() {
            Ok(Self(Cow::Borrowed(object.extract::<&str>()?.as_bytes())))
        } else {
            copy_buffer(&object).map(|copy| Self(Cow::Owned(copy)))
        }
    }
}

#[cold]
fn copy_buffer(object: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    let refuse = || wrong_type("str or a bytes-like object", object);
    let view = match PyMemoryView::from(object) {
        Err(error) if error.is_instance_of::<PyTypeError>(object.py()) => return Err(refuse()),
        view => view?,
    };
    // NumPy exports its numbers as buffers, and its arrays of objects as their addresses. In a format, the names of
    // fields stand between colons.
    let is_number = view.getattr("ndim")?.extract::<usize>()? == 0 && object.hasattr("__float__")?;
    let has_objects = view.getattr("format")?.extract::<&str>()?.split(':').step_by(2).any(|part| part.contains('O'));
    if is_number || has_objects {
        return Err(refuse());
    }
    Ok(view.call_method0("tobytes")?.extract::<&[u8]>()?.to_vec())
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Bytes<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

pub fn wrong_type(expected: &str, object: &Bound<'_, PyAny>) -> PyErr {
    match object.get_type().name() {
        Ok(name) => PyTypeError::new_err(format!("expected {expected}, not {name}")),
        Err(error) => error,
    }
}

pub fn key_error(key: &Bound<'_, PyAny>) -> Failure {
    PyKeyError::new_err((key.clone().unbind(),)).into()
}

pub type Range<'a> = (Limit<&'a [u8]>, Limit<&'a [u8]>);

/// The keys from `start` up to, but without, `end`.
pub fn range<'a>(start: &'a Option<Bytes<'_>>, end: &'a Option<Bytes<'_>>) -> Range<'a> {
    (
        start.as_deref().map_or(Limit::Unbounded, Limit::Included),
        end.as_deref().map_or(Limit::Unbounded, Limit::Excluded),
    )
}

/// A duration, given in seconds or as a `timedelta`.
#[derive(Clone, Copy)]
pub struct Seconds(pub Duration);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds: f64 = match object.extract() {
            Ok(seconds) => seconds,
            Err(_) if object.is_instance_of::<PyDelta>() => object.call_method0("total_seconds")?.extract()?,
            Err(_) => return Err(wrong_type("seconds or a timedelta", &object)),
        };
        let refuse = |_| invalid(format!("a duration must be finite and not negative, not {seconds:?} seconds")).into();
        Duration::try_from_secs_f64(seconds).map(Self).map_err(refuse)
    }
}

/// A deadline that a `datetime` can hold. A TTL may reach past the year 9999.
pub fn as_datetime(time: SystemTime) -> SystemTime {
    const LAST_DAY_OF_9999: Duration = Duration::from_secs(253_402_214_400);
    time.min(SystemTime::UNIX_EPOCH + LAST_DAY_OF_9999)
}

/// The choice that `given` names.
pub fn choose<T: Copy>(option: &str, given: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(name, _)| *name == given);
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| name).collect();
        invalid(format!("{option} must be one of {names:?}, not {given:?}"))
    })
}

pub fn durability(name: &str) -> Result<nopedb::Durability> {
    choose("durability", name, &[("synced", nopedb::Durability::Synced), ("logged", nopedb::Durability::Logged)])
}

/// A key or a value that becomes `bytes` in Python.
pub struct Owned(pub nopedb::Value);

impl<'py> IntoPyObject<'py> for Owned {
    type Target = PyBytes;
    type Output = Bound<'py, PyBytes>;
    type Error = std::convert::Infallible;

    #[inline]
    fn into_pyobject(self, py: Python<'py>) -> std::result::Result<Self::Output, Self::Error> {
        Ok(PyBytes::new(py, &self.0))
    }
}
