//! Running Python code from Rust.
//!
//! Before 3.14, Python ends a daemon thread at exit by `pthread_exit`, wherever it next asks for the GIL. That unwinds
//! the stack, and the process aborts if the unwinding reaches Rust through a call that is declared not to unwind, as
//! PyO3's are. So callbacks and iterators run through [`call`] and [`next`], which park such a thread for good.
//! Python 3.14 does the same by itself.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::mem::{forget, transmute};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyIterator, PyTuple};

use crate::error::{Failure, Result};

type Object = *mut PyObject;

struct ParkOnUnwind;

impl Drop for ParkOnUnwind {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

/// `function(*arguments)`.
pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>,
) -> PyResult<Bound<'py, PyAny>> {
    let arguments = arguments.into_pyobject(function.py()).map_err(Into::into)?;
    // `black_box` keeps the compiler from seeing PyO3's declaration behind the pointer.
    let declared: unsafe extern "C" fn(Object, Object) -> Object = black_box(ffi::PyObject_CallObject);
    let guard = ParkOnUnwind;
    // SAFETY: a "C" function may be called as "C-unwind". The thread has the GIL, both objects are alive, the second
    // is a tuple, and the result is a new reference or null.
    unsafe {
        let unwinding: unsafe extern "C-unwind" fn(Object, Object) -> Object = transmute(declared);
        let result = unwinding(function.as_ptr(), arguments.as_ptr());
        forget(guard);
        Bound::from_owned_ptr_or_err(function.py(), result)
    }
}

/// `next(iterator)`, or `None` at its end.
#[inline]
pub fn next<'py>(iterator: &Bound<'py, PyIterator>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let declared: unsafe extern "C" fn(Object) -> Object = black_box(ffi::PyIter_Next);
    let guard = ParkOnUnwind;
    // SAFETY: as in `call`, and the object is an iterator.
    let item = unsafe {
        let unwinding: unsafe extern "C-unwind" fn(Object) -> Object = transmute(declared);
        let item = unwinding(iterator.as_ptr());
        forget(guard);
        Bound::from_owned_ptr_or_opt(iterator.py(), item)
    };
    match item {
        Some(item) => Ok(Some(item)),
        None => PyErr::take(iterator.py()).map_or(Ok(None), Err),
    }
}

/// The package's `_values.py`.
pub fn values_module(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("nopedb._values").map(Bound::unbind))?.bind(py))
}

/// Calls a class or function of [`values_module`].
pub fn call_own<'py>(
    py: Python<'py>,
    name: &str,
    arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>,
) -> Result<Bound<'py, PyAny>> {
    Ok(call(&values_module(py)?.getattr(name)?, arguments)?)
}

/// Takes the GIL again, for a callback from within the engine.
pub fn call_back<T>(callback: impl FnOnce(Python<'_>) -> Result<T>) -> Result<T> {
    Python::try_attach(callback).unwrap_or_else(|| Err(PyRuntimeError::new_err("the interpreter is exiting").into()))
}

/// [`call_back`] for a closure that the engine gives no way to fail. An exception unwinds through the engine, which
/// lets its closures panic, up to [`catch_exception`].
pub fn call_back_or_unwind<T>(callback: impl FnOnce(Python<'_>) -> Result<T>) -> T {
    call_back(callback).unwrap_or_else(|failure| resume_unwind(Box::new(failure)))
}

pub fn catch_exception<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| match payload.downcast::<Failure>() {
        Ok(failure) => Err(*failure),
        Err(panic) => resume_unwind(panic),
    })
}

/// Lets other threads and signal handlers run, in a loop that would otherwise keep the GIL.
pub fn give_way(py: Python<'_>) -> PyResult<()> {
    py.detach(|| ());
    py.check_signals()
}

/// A panic reaches Python as an exception, and the program may go on. Nothing that is locked here is left half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
