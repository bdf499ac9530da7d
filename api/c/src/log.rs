//! The log callback, and the report of an internal failure.

use std::ffi::{c_char, c_void};
use std::sync::Once;

use kvern::log::{self, Level};

use crate::status::{c_text, guard};

/// How much a message matters. Later versions may add more talkative levels.
#[repr(C)]
pub enum kvern_log_level {
    /// Something failed.
    KVERN_LOG_ERROR = 1,
    /// The work goes on, but perhaps not as was meant.
    KVERN_LOG_WARN = 2,
    /// Progress, and output that was asked for, such as the graph trace.
    KVERN_LOG_INFO = 3,
    /// Details that help to find a fault.
    KVERN_LOG_DEBUG = 4,
}

/// Takes one message, which has no line end after it and lasts for the call.
pub type kvern_log_callback =
    Option<unsafe extern "C" fn(level: kvern_log_level, text: *const c_char, user_data: *mut c_void)>;

/// Sends every message to `callback`, or nowhere if that is NULL, as at the start.
///
/// The callback may run on several threads at once, and may call kvern. Once this returns, no earlier callback
/// is running or will run again, unless it was called from inside one.
///
/// Setting a callback includes kvern_report_failures, so that nothing else reaches the terminal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_log_set(callback: kvern_log_callback, user_data: *mut c_void) {
    // An address, unlike a pointer, may cross threads.
    let user_data = user_data.expose_provenance();
    guard(|| {
        let Some(callback) = callback else {
            log::clear_callback();
            return Ok(());
        };
        kvern_report_failures();
        log::set_callback(move |level, text| {
            let level = match level {
                Level::Error => kvern_log_level::KVERN_LOG_ERROR,
                Level::Warn => kvern_log_level::KVERN_LOG_WARN,
                Level::Info => kvern_log_level::KVERN_LOG_INFO,
                _ => kvern_log_level::KVERN_LOG_DEBUG,
            };
            // SAFETY: the caller vouches for the callback and its data, on any thread, until it is replaced.
            unsafe {
                callback(level, c_text(text).as_ptr(), std::ptr::with_exposed_provenance_mut(user_data))
            }
        });
        Ok(())
    });
}

/// Has each internal failure reported with a backtrace: to the log callback, or else to standard error.
///
/// Without this, standard error gets the message alone. The call fails with KVERN_ERROR_INTERNAL either way.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_report_failures() {
    static INSTALLED: Once = Once::new();
    guard(|| {
        INSTALLED.call_once(kvern::report_failures);
        Ok(())
    });
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;
    use std::sync::Mutex;

    use super::*;
    use crate::status::KVERN_ERROR_INTERNAL;

    unsafe extern "C" fn keep(level: kvern_log_level, text: *const c_char, kept: *mut c_void) {
        // SAFETY: kvern passes a string, and the test a mutex.
        let (text, kept) = unsafe { (CStr::from_ptr(text), &*kept.cast::<Mutex<String>>()) };
        *kept.lock().unwrap() += &format!("{}: {}", level as i32, text.to_string_lossy());
    }

    #[test]
    fn an_internal_failure_reaches_only_the_callback() {
        let terminal = kvern_base::testing::in_child(&[], || {
            static KEPT: Mutex<String> = Mutex::new(String::new());
            // SAFETY: the data is what `keep` expects, and lasts.
            unsafe { kvern_log_set(Some(keep), (&raw const KEPT).cast_mut().cast()) };
            assert_eq!(guard(|| panic!("planted")), KVERN_ERROR_INTERNAL);
            let kept = KEPT.lock().unwrap().clone();
            assert!(kept.starts_with("1: internal failure") && kept.contains("planted\n"), "{kept}");
        });
        assert_eq!(terminal, "");
    }
}
