//! Surviving the truncation of a mapped file.
//!
//! On Unix, reading a mapping past the end of its file raises `SIGBUS`. While a mapping has a reader, a handler puts
//! zeros there instead and notes the loss, which the reader must then look for. Every other `SIGBUS` goes where it did
//! before. Windows lets no one truncate a mapped file.

use std::iter::successors;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// A signal handler can neither lock nor allocate, so it walks a list whose entries are reused and never freed.
static FIRST: OnceLock<Box<Entry>> = OnceLock::new();

#[derive(Debug, Default)]
struct Entry {
    is_taken: AtomicBool,
    start: AtomicUsize,
    /// Zero while it stands for no mapping.
    end: AtomicUsize,
    readers: AtomicUsize,
    has_lost_pages: AtomicBool,
    next: OnceLock<Box<Entry>>,
}

/// A mapping that the handler knows of.
#[derive(Debug)]
pub struct Watched(&'static Entry);

impl Watched {
    /// The addresses are those of a whole mapping. Call [`unmap`](Self::unmap) before that ends.
    pub fn new(addresses: Range<usize>) -> Self {
        let first = &**FIRST.get_or_init(Box::default);
        let mut entries = successors(Some(first), |entry| Some(entry.next.get_or_init(Box::default)));
        let entry = entries.find(|entry| !entry.is_taken.swap(true, SeqCst)).expect("the list grows");
        entry.has_lost_pages.store(false, SeqCst);
        entry.start.store(addresses.start, SeqCst);
        entry.end.store(addresses.end, SeqCst);
        Self(entry)
    }

    pub fn unmap(&self) {
        self.0.end.store(0, SeqCst);
    }

    /// Until as many readers have stopped, any thread may read past the end of the file.
    pub fn start_reading(&self) {
        #[cfg(unix)]
        handler::install();
        self.0.readers.fetch_add(1, SeqCst);
    }

    pub fn stop_reading(&self) {
        self.0.readers.fetch_sub(1, SeqCst);
    }

    /// Whether zeros stand in for a part of the file.
    pub fn has_lost_pages(&self) -> bool {
        self.0.has_lost_pages.load(SeqCst)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.0.is_taken.store(false, SeqCst);
    }
}

#[cfg(unix)]
mod handler {
    use std::ffi::{c_int, c_void};
    use std::{mem, ptr};

    use libc::{SIGBUS, siginfo_t};

    use super::*;

    /// A multiple of every system's page size.
    const PAGE_BYTES: usize = 64 << 10;

    type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

    static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

    pub fn install() {
        // SAFETY: zeros are a valid action, and the handler calls only what a handler may.
        PREVIOUS.get_or_init(|| unsafe {
            let [mut own, mut previous]: [libc::sigaction; 2] = mem::zeroed();
            own.sa_sigaction = handle as Handler as usize;
            own.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(SIGBUS, &own, &mut previous);
            previous
        });
    }

    extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
        // SAFETY: the system gives a handler with `SA_SIGINFO` a description of the signal.
        let address = unsafe { (*info).si_addr() }.addr();
        let mut entries = successors(FIRST.get(), |entry| entry.next.get());
        if entries.any(|entry| rescue(entry, address)) {
            return;
        }
        let previous = PREVIOUS.get().map_or((libc::SIG_DFL, 0), |old| (old.sa_sigaction, old.sa_flags));
        // SAFETY: an earlier handler is called with the arguments that its flags ask for.
        unsafe {
            match previous {
                (libc::SIG_DFL | libc::SIG_IGN, _) => {
                    libc::signal(SIGBUS, libc::SIG_DFL);
                    libc::raise(SIGBUS);
                }
                (handler, flags) if flags & libc::SA_SIGINFO != 0 => {
                    mem::transmute::<usize, Handler>(handler)(signal, info, context)
                }
                (handler, _) => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
            }
        }
    }

    /// Maps zeros from `address` to the end of a mapping, if it lies in one that has a reader.
    fn rescue(entry: &Entry, address: usize) -> bool {
        if entry.readers.load(SeqCst) == 0 {
            return false;
        }
        let (start, end) = (entry.start.load(SeqCst), entry.end.load(SeqCst));
        if !(start..end).contains(&address) {
            return false;
        }
        entry.has_lost_pages.store(true, SeqCst);
        let first = address - (address - start) % PAGE_BYTES;
        let (place, flags) =
            (ptr::without_provenance_mut(first), libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_FIXED);
        // SAFETY: these are whole pages of the mapping, which the thread that faulted is borrowing. They stay readable,
        // and are unmapped with the rest.
        unsafe { libc::mmap(place, end - first, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
    }
}
