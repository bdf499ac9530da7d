//! Keeps glibc's heap near the size of what is in use. With any other allocator, this does nothing.

/// Has all threads that start from now on share a few arenas.
///
/// Requests are prepared on many threads. Each would get an arena of its own, which stays fragmented by the largest
/// requests that it ever held, so that a server would grow under a long load. With just one, threads wait for its lock.
pub fn limit_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    glibc::mallopt(glibc::M_ARENA_MAX, 4);
}

/// Gives free pages back to the system. It waits for each arena's lock, so it is not for the thread that speaks HTTP.
pub fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    glibc::malloc_trim(0);
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod glibc {
    use std::ffi::c_int;

    pub const M_ARENA_MAX: c_int = -8;

    #[allow(unsafe_code, reason = "it declares C functions")]
    // SAFETY: these are their types, and any thread may call them with any arguments.
    unsafe extern "C" {
        pub safe fn mallopt(setting: c_int, value: c_int) -> c_int;
        pub safe fn malloc_trim(keep: usize) -> c_int;
    }
}
