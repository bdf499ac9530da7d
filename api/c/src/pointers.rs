//! Checked ways through C's pointers. `what` is a parameter's name in the header.
//!
//! Each unsafe function here needs a pointer that is null, or else valid for its use throughout `'a`.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::path::Path;
use std::slice;

use crate::status::{Failure, KVERN_ERROR_CAPACITY, Result};

/// Refuses a null pointer.
pub fn given<T>(pointer: Option<T>, what: &str) -> Result<T> {
    pointer.ok_or_else(|| Failure::argument(format!("{what} is NULL")))
}

/// Gives a result of fixed size.
pub fn store<T>(out: Option<&mut MaybeUninit<T>>, value: T, what: &str) -> Result {
    given(out, what)?.write(value);
    Ok(())
}

pub unsafe fn optional_text<'a>(pointer: *const c_char, what: &str) -> Result<Option<&'a str>> {
    // SAFETY: it is not null, so it is a valid string.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_str());
    text.transpose().map_err(|error| Failure::argument(format!("{what} is not UTF-8: {error}")))
}

pub unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<&'a str> {
    // SAFETY: the contract is the same.
    given(unsafe { optional_text(pointer, what) }?, what)
}

pub unsafe fn texts<'a>(pointer: *const *const c_char, len: usize, what: &str) -> Result<Vec<&'a str>> {
    let one_of = format!("one of {what}");
    // SAFETY: the contract is the same.
    unsafe { array(pointer, len, what)?.iter().map(|&each| text(each, &one_of)).collect() }
}

/// On Unix a path may hold any bytes.
pub unsafe fn file_path<'a>(pointer: *const c_char, what: &str) -> Result<&'a Path> {
    #[cfg(unix)]
    if !pointer.is_null() {
        use std::os::unix::ffi::OsStrExt;
        // SAFETY: it is not null, so it is a valid string.
        return Ok(std::ffi::OsStr::from_bytes(unsafe { CStr::from_ptr(pointer) }.to_bytes()).as_ref());
    }
    // SAFETY: the contract is the same.
    unsafe { text(pointer, what) }.map(Path::new)
}

pub unsafe fn array<'a, T>(pointer: *const T, len: usize, what: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_array(pointer, len, what)?;
    // SAFETY: it is not null, so it is valid for `len` elements, and its alignment and size were checked.
    Ok(unsafe { slice::from_raw_parts(pointer, len) })
}

pub fn check_array<T>(pointer: *const T, len: usize, what: &str) -> Result {
    let problem = if pointer.is_null() {
        "is NULL".into()
    } else if !pointer.is_aligned() {
        format!("is not aligned to {} bytes", align_of::<T>())
    } else if len > isize::MAX as usize / size_of::<T>() {
        format!("cannot have {len} elements")
    } else {
        return Ok(());
    };
    Err(Failure::argument(format!("{what} {problem}")))
}

/// Where a result of unknown length goes.
pub struct Buffer<'a, T> {
    elements: &'a mut [MaybeUninit<T>],
    len: Option<&'a mut MaybeUninit<usize>>,
    /// Whether the caller wants only the length.
    is_query: bool,
}

impl<'a, T: Copy> Buffer<'a, T> {
    pub unsafe fn new(
        start: *mut T,
        capacity: usize,
        len: Option<&'a mut MaybeUninit<usize>>,
    ) -> Result<Self> {
        if capacity == 0 {
            return Ok(Self { elements: &mut [], is_query: start.is_null() && len.is_some(), len });
        }
        check_array(start, capacity, "the buffer")?;
        // SAFETY: as for `array`, and elements that may be uninitialised are only written.
        let elements = unsafe { slice::from_raw_parts_mut(start.cast(), capacity) };
        Ok(Self { elements, len, is_query: false })
    }

    pub fn fill(self, result: &[T]) -> Result {
        let (needed, capacity) = (result.len(), self.elements.len());
        let fits = if self.len.is_some() { needed <= capacity } else { needed == capacity };
        if let Some(len) = self.len {
            len.write(needed);
        }
        if fits {
            self.elements[..needed].write_copy_of_slice(result);
        } else if !self.is_query {
            let problem =
                format!("the result has {needed} elements, but the buffer's capacity is {capacity}");
            return Err(Failure::new(KVERN_ERROR_CAPACITY, problem));
        }
        Ok(())
    }
}

impl Buffer<'_, c_char> {
    /// The length counts the NUL at the end.
    pub fn fill_text(self, text: &str) -> Result {
        self.fill(&text.bytes().chain([0]).map(|byte| byte as c_char).collect::<Vec<_>>())
    }
}

impl Buffer<'_, i64> {
    pub fn fill_shape(self, shape: &[usize]) -> Result {
        self.fill(&shape.iter().map(|&dim| dim as i64).collect::<Vec<_>>())
    }
}
