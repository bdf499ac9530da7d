//! Status codes, the last error, and the guard that keeps panics out of C.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use kvern::ErrorKind;

pub use kvern_status::*;

/// How a call ended. Later versions may add codes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum kvern_status {
    /// It succeeded.
    KVERN_OK = 0,
    /// A pointer, name, size, index or option is wrong.
    KVERN_ERROR_ARGUMENT = 1,
    /// A graph was built with a mistake, such as shapes that do not fit.
    KVERN_ERROR_GRAPH = 2,
    /// A file cannot be found, downloaded, read or written, or holds something that kvern cannot use.
    KVERN_ERROR_FILE = 3,
    /// A device is missing or has failed.
    KVERN_ERROR_DEVICE = 4,
    /// There is too little memory.
    KVERN_ERROR_MEMORY = 5,
    /// A prompt has more tokens than the context holds.
    KVERN_ERROR_CONTEXT_EXCEEDED = 6,
    /// A result is NaN or infinite.
    KVERN_ERROR_NOT_FINITE = 7,
    /// A buffer does not fit the result. Nothing was written to it.
    KVERN_ERROR_CAPACITY = 8,
    /// Another call is using the handle.
    KVERN_ERROR_BUSY = 9,
    /// A fault in kvern. A handle that the call was changing can then only be freed.
    KVERN_ERROR_INTERNAL = 10,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub status: kvern_status,
    pub message: String,
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(status: kvern_status, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn argument(message: impl Into<String>) -> Self {
        Self::new(KVERN_ERROR_ARGUMENT, message)
    }

    /// The refusal of a number that is no constant of this kind.
    pub fn unknown(number: u32, kind: &str) -> Self {
        Self::argument(format!("{number} is no {kind}"))
    }
}

impl<E: Into<kvern::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match error.kind() {
            ErrorKind::Argument => KVERN_ERROR_ARGUMENT,
            ErrorKind::Graph => KVERN_ERROR_GRAPH,
            ErrorKind::File => KVERN_ERROR_FILE,
            ErrorKind::Device => KVERN_ERROR_DEVICE,
            ErrorKind::Memory => KVERN_ERROR_MEMORY,
            ErrorKind::ContextExceeded => KVERN_ERROR_CONTEXT_EXCEEDED,
            ErrorKind::NotFinite => KVERN_ERROR_NOT_FINITE,
            _ => KVERN_ERROR_INTERNAL,
        };
        Self::new(status, error.to_string())
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs the body of a function. A failure or a panic becomes a status, and the thread's last error.
pub fn guard(body: impl FnOnce() -> Result) -> kvern_status {
    let internal = |panic| Err(Failure::new(KVERN_ERROR_INTERNAL, format!("internal failure: {panic}")));
    match kvern_base::failure::catch(body).unwrap_or_else(internal) {
        Ok(()) => KVERN_OK,
        Err(Failure { status, message }) => {
            // A call from an exit handler comes after the thread's storage has gone.
            _ = LAST_ERROR.try_with(|last| last.replace(c_text(&message)));
            status
        }
    }
}

/// Text for C, in which a NUL would hide the rest.
pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// The cause of this thread's latest failure, or "" if it has had none. It lasts until the next one.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "1.2.3".
#[unsafe(no_mangle)]
pub extern "C" fn kvern_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
