//! Structs that start with their size, so that they can gain fields without breaking older programs.

use std::ptr;

use crate::pointers::check_array;
use crate::status::{Failure, Result};

/// A struct that kvern reads or writes only as far as the caller's header knew it.
///
/// # Safety
/// It must be `repr(C)`, start with a `usize` and be valid with any bytes. It must end with no padding, where a
/// later field would find an older program's rubbish.
pub unsafe trait Growing: Copy {
    const DEFAULT: Self;
}

/// The caller's fields and defaults for the rest, or only defaults if `pointer`, otherwise valid, is null.
pub unsafe fn read<T: Growing>(pointer: *const T, what: &str) -> Result<T> {
    let mut value = T::DEFAULT;
    if !pointer.is_null() {
        // SAFETY: the caller's struct has as many bytes as it says, and `T` has at least that many.
        unsafe {
            ptr::copy_nonoverlapping(pointer.cast(), (&raw mut value).cast::<u8>(), size_in(pointer, what)?)
        };
    }
    Ok(value)
}

/// The same for an array, whose stride is the size that its elements start with. `pointer` must be null or valid.
pub unsafe fn read_array<T: Growing>(pointer: *const T, len: usize, what: &str) -> Result<Vec<T>> {
    if len == 0 {
        return Ok(Vec::new());
    }
    check_array(pointer, len, what)?;
    // SAFETY: the array has `len` elements, and each is read only once the stride that leads to it has been checked.
    unsafe {
        let stride = size_in(pointer, what)?;
        let element = |index: usize| match pointer.byte_add(index * stride) {
            element if size_in(element, what)? == stride => read(element, what),
            _ => Err(Failure::argument(format!("the elements of {what} differ in size"))),
        };
        (0..len).map(element).collect()
    }
}

/// The size that a struct starts with. `pointer` must be null or valid.
pub unsafe fn size_in<T: Growing>(pointer: *const T, what: &str) -> Result<usize> {
    check_array(pointer, 1, what)?;
    // SAFETY: every version starts with its size.
    check_size::<T>(unsafe { pointer.cast::<usize>().read() }, what)
}

/// Writes the fields that fit in `size` bytes. `pointer` must be null, or valid for that many.
pub unsafe fn write<T: Growing>(value: T, pointer: *mut T, size: usize, what: &str) -> Result {
    check_array(pointer, 1, what)?;
    check_size::<T>(size, what)?;
    // SAFETY: both structs have at least `size` bytes, which include the size itself.
    unsafe {
        ptr::copy_nonoverlapping((&raw const value).cast::<u8>(), pointer.cast(), size);
        pointer.cast::<usize>().write(size);
    }
    Ok(())
}

fn check_size<T>(size: usize, what: &str) -> Result<usize> {
    let known = size_of::<T>();
    if size == 0 || size > known || !size.is_multiple_of(align_of::<T>()) {
        let causes = "it was not set, or the header is newer than the library";
        return Err(Failure::argument(format!("the size of {what} is {size}, not {known}: {causes}")));
    }
    Ok(size)
}
