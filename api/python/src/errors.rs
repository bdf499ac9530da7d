//! kvern's errors as ordinary exceptions.

use kvern::ErrorKind;
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::{PyErr, create_exception};

create_exception!(kvern, Error, PyRuntimeError, "A device or a model failed.");
create_exception!(
    kvern,
    ContextExceededError,
    PyValueError,
    "A prompt has more tokens than the context holds."
);

pub fn exception(error: kvern::Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Argument => PyValueError::new_err(message),
        ErrorKind::ContextExceeded => ContextExceededError::new_err(message),
        ErrorKind::File => PyOSError::new_err(message),
        ErrorKind::Memory => PyMemoryError::new_err(message),
        _ => Error::new_err(message),
    }
}
