//! The engine's errors as Python exceptions. The classes are in `_errors.py`.

use nopedb::ErrorKind;
use pyo3::prelude::*;

macro_rules! exceptions {
    ($($name:ident),*) => {
        $(pyo3::import_exception!(nopedb._errors, $name);)*

        pub fn import_all(py: Python<'_>) {
            $(py.get_type::<$name>();)*
        }
    };
}

exceptions!(
    Error,
    ClosedError,
    ConflictError,
    CorruptError,
    FormatError,
    InvalidInputError,
    IoError,
    LockedError,
    PositionLostError,
    ReadOnlyError,
    WritesStoppedError
);

pub type Result<T> = std::result::Result<T, Failure>;

/// An exception on its way to Python. `?` makes one from the errors of both sides.
pub struct Failure(PyErr);

pub fn invalid(message: impl Into<String>) -> Failure {
    InvalidInputError::new_err(message.into()).into()
}

pub fn closed(message: &'static str) -> Failure {
    ClosedError::new_err(message).into()
}

impl From<nopedb::Error> for Failure {
    #[cold]
    fn from(error: nopedb::Error) -> Self {
        let message = error.to_string();
        let errno = error.io_error().and_then(std::io::Error::raw_os_error);
        Self(match (error.kind(), errno) {
            (ErrorKind::Io, Some(errno)) => IoError::new_err((errno, message)),
            (ErrorKind::Io, None) => IoError::new_err(message),
            (ErrorKind::WritesStopped, Some(errno)) => WritesStoppedError::new_err((errno, message)),
            (ErrorKind::WritesStopped, None) => WritesStoppedError::new_err(message),
            (ErrorKind::Corrupt, _) => CorruptError::new_err(message),
            (ErrorKind::InvalidInput, _) => InvalidInputError::new_err(message),
            (ErrorKind::NotADatabase | ErrorKind::NewerFormat, _) => FormatError::new_err(message),
            (ErrorKind::Locked, _) => LockedError::new_err(message),
            (ErrorKind::ReadOnly, _) => ReadOnlyError::new_err(message),
            (ErrorKind::Closed, _) => ClosedError::new_err(message),
            (ErrorKind::Conflict, _) => ConflictError::new_err(message),
            (ErrorKind::PositionLost, _) => PositionLostError::new_err(message),
            _ => Error::new_err(message),
        })
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}
