//! Gives freed memory back to the system.
//!
//! glibc keeps what is freed in an arena for each thread, at the most that the thread ever had. So a server would grow
//! with every burst of requests, and keep much of each model that it has unloaded.

/// Releases the heap's free pages. It locks each arena in turn, so it is not for the runtime's own threads.
pub fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        #[allow(unsafe_code, reason = "it declares a C function")]
        // SAFETY: this is its type, and any thread may call it with any argument.
        unsafe extern "C" {
            safe fn malloc_trim(keep: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
