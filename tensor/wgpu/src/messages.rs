//! Brings the messages of wgpu and of drivers, which use the `log` crate, to kvern's log.

use std::mem;
use std::sync::{Mutex, PoisonError};

use kvern_base::log::{self as own, Level};
use log::{LevelFilter, Log, Metadata, Record};

/// They wait until wgpu holds no lock, since the callback may use the device.
static WAITING: Mutex<Vec<(Level, String)>> = Mutex::new(Vec::new());
/// The program's own use of wgpu would otherwise fill memory.
const MAX_WAITING: usize = 1024;

struct Listener;

impl Log for Listener {
    fn enabled(&self, metadata: &Metadata) -> bool {
        ["wgpu", "naga"].iter().any(|name| metadata.target().starts_with(name))
    }

    fn log(&self, record: &Record) {
        let level = if record.level() == log::Level::Error { Level::Error } else { Level::Warn };
        let mut waiting = WAITING.lock().unwrap_or_else(PoisonError::into_inner);
        if self.enabled(record.metadata()) && waiting.len() < MAX_WAITING {
            waiting.push((level, record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

/// A process has one logger, so this takes that place only if it is free and the program has set a callback.
pub fn listen() {
    if own::has_callback() && log::set_logger(&Listener).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
    #[cfg(target_os = "linux")]
    wayland::listen();
}

/// Logs the messages that wait, at no graver a level than this.
pub fn deliver(gravest: Level) {
    let waiting = mem::take(&mut *WAITING.lock().unwrap_or_else(PoisonError::into_inner));
    waiting.into_iter().for_each(|(level, text)| own::write(level.max(gravest), format_args!("{text}")));
}

/// Mesa asks Wayland which GPU drives the display. Where there is no desktop, that complains on the terminal.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "it calls a C library")]
mod wayland {
    use std::ffi::{CStr, c_char, c_void};
    use std::{env, mem};

    type Handler = unsafe extern "C" fn(format: *const c_char, arguments: *mut c_void);

    unsafe extern "C" fn handle(format: *const c_char, _arguments: *mut c_void) {
        // SAFETY: libwayland passes a C string.
        let text = unsafe { CStr::from_ptr(format) }.to_string_lossy();
        log::warn!(target: "wgpu", "Wayland: {}", text.trim_end());
    }

    pub fn listen() {
        // On a desktop it is silent, and the program may have a handler of its own.
        if env::var_os("XDG_RUNTIME_DIR").is_some() {
            return;
        }
        // SAFETY: the library runs no code as it loads, and this is the function's type: a `va_list` is passed as
        // a pointer. The library is never unloaded, so it keeps the handler.
        unsafe {
            let Ok(library) = libloading::Library::new("libwayland-client.so.0") else { return };
            if let Ok(set_handler) =
                library.get::<unsafe extern "C" fn(Handler)>(b"wl_log_set_handler_client")
            {
                set_handler(handle);
            }
            mem::forget(library);
        }
    }
}
