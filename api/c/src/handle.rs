//! Making, freeing and borrowing the objects that C holds.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError};

use crate::pointers::given;
use crate::status::{Failure, KVERN_ERROR_BUSY, KVERN_ERROR_INTERNAL, Result, guard, kvern_status};

/// The body of a function that makes a handle.
pub fn create<T>(out: Option<&mut MaybeUninit<*mut T>>, make: impl FnOnce() -> Result<T>) -> kvern_status {
    guard(|| {
        let out = given(out, "the place for the handle")?.write(ptr::null_mut());
        *out = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

/// The body of a function that frees one.
pub fn free<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

/// A handle whose object can change. Rust's borrowing rules are checked at each call, and a call that breaks
/// them fails, since waiting would hang a callback that uses its caller's handle.
pub trait Handle {
    type Object;
    /// What errors call it.
    const NAME: &str;

    fn lock(&self) -> &RwLock<Self::Object>;
}

/// Borrows an object. Several threads may at once, so they must leave alone any part of it that is not `Sync`.
pub fn borrow<H: Handle>(handle: Option<&H>) -> Result<RwLockReadGuard<'_, H::Object>> {
    given(handle, H::NAME)?.lock().try_read().map_err(refusal::<H, _>)
}

/// Borrows an object to change it. `handle` must be null, or valid throughout `'a`.
pub unsafe fn borrow_mut<'a, H: Handle + 'a>(handle: *mut H) -> Result<RwLockWriteGuard<'a, H::Object>> {
    // SAFETY: it is null or valid, and the reference is shared, as other calls may have one too.
    given(unsafe { handle.as_ref() }, H::NAME)?.lock().try_write().map_err(refusal::<H, _>)
}

/// The body of a function that reads an object.
pub fn read<H: Handle>(handle: Option<&H>, body: impl FnOnce(&H::Object) -> Result) -> kvern_status {
    guard(|| body(&*borrow(handle)?))
}

/// The body of a function that changes one. `handle` must be null or valid.
pub unsafe fn change<H: Handle>(handle: *mut H, body: impl FnOnce(&mut H::Object) -> Result) -> kvern_status {
    // SAFETY: the contract is the same.
    guard(|| body(&mut *unsafe { borrow_mut(handle) }?))
}

fn refusal<H: Handle, G>(error: TryLockError<G>) -> Failure {
    let name = H::NAME;
    match error {
        TryLockError::WouldBlock => {
            Failure::new(KVERN_ERROR_BUSY, format!("another call is using the {name}"))
        }
        TryLockError::Poisoned(_) => {
            Failure::new(KVERN_ERROR_INTERNAL, format!("an internal failure has left the {name} unusable"))
        }
    }
}

/// Implements [`Handle`] for a struct whose one field is a lock. cbindgen cannot see a struct made by a macro.
macro_rules! handle {
    ($handle:ty, $object:ty, $name:literal) => {
        impl $crate::handle::Handle for $handle {
            type Object = $object;
            const NAME: &str = $name;

            fn lock(&self) -> &std::sync::RwLock<$object> {
                &self.0
            }
        }
    };
}
pub(crate) use handle;

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::status::kvern_last_error;

    fn last_error() -> String {
        // SAFETY: the text lasts until this thread's next failure.
        unsafe { CStr::from_ptr(kvern_last_error()) }.to_string_lossy().into()
    }

    #[test]
    fn a_panic_becomes_a_status_and_retires_the_handle() {
        struct List(RwLock<Vec<u8>>);
        handle!(List, Vec<u8>, "list");
        let mut list = List(RwLock::default());
        // SAFETY: the pointer is valid.
        let status = unsafe { change(&raw mut list, |_| panic!("nothing\0here")) };
        assert_eq!((status, last_error()), (KVERN_ERROR_INTERNAL, r"internal failure: nothing\0here".into()));

        assert_eq!(read(Some(&list), |_| Ok(())), KVERN_ERROR_INTERNAL);
        assert_eq!(last_error(), "an internal failure has left the list unusable");
        assert_eq!(std::thread::spawn(last_error).join().unwrap(), "");
    }
}
