//! Memory on a card, and host memory that a card can copy to by itself. cudarc's buffers cannot grow in place, and come
//! from a pool that hides how much memory is free, so these use the driver directly.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{ptr, slice};

use bytemuck::Pod;
use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys;
use kvern_plan::Error;

use super::{Stream, failure};

const FULL: DriverError = DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY);

/// Memory on the device. Its copies and its freeing are ordered with the work of one stream, and no other.
pub struct Buffer {
    stream: Arc<Stream>,
    pub address: u64,
    pub bytes: usize,
    reservation: Option<Reservation>,
}

/// Addresses to which memory is mapped as it is needed.
struct Reservation {
    bytes: usize,
    /// The size of every piece is a multiple of this.
    granule: usize,
    pieces: Vec<usize>,
}

impl Buffer {
    pub fn zeros(stream: &Arc<Stream>, purpose: &str, bytes: usize) -> Result<Self, Error> {
        // SAFETY: the memory is cleared before anything reads it. The driver refuses a size of 0.
        let address = take(stream, purpose, bytes, || unsafe { result::malloc_sync(bytes.max(1)) })?;
        let buffer = Self { stream: stream.clone(), address, bytes, reservation: None };
        buffer.clear(0).map(|()| buffer)
    }

    /// Zeros that can grow from `first` to `most` bytes. If those are many, and the driver allows, it never moves.
    pub fn growing(stream: &Arc<Stream>, purpose: &str, first: usize, most: usize) -> Result<Self, Error> {
        let (context, mut address) = (&stream.context, 0);
        let Some(granule) = context.granule_for(first, most) else {
            return Self::zeros(stream, purpose, first);
        };
        let total = context.call("measure its memory", result::mem_get_info)?.1;
        let bytes = most.min(total).next_multiple_of(granule);
        context.call("reserve addresses", || {
            // SAFETY: the pointer is to an address.
            unsafe { sys::cuMemAddressReserve(&mut address, bytes, 0, 0, 0) }.result()
        })?;
        let reservation = Some(Reservation { bytes, granule, pieces: Vec::new() });
        let mut buffer = Self { stream: stream.clone(), address, bytes: 0, reservation };
        buffer.grow(purpose, first).map(|()| buffer)
    }

    /// Waits for the work of its own stream.
    pub fn wait(&self) -> Result<(), Error> {
        self.stream.wait()
    }

    /// Adds zeros until it has at least so many bytes. It may move.
    pub fn grow(&mut self, purpose: &str, bytes: usize) -> Result<(), Error> {
        if bytes <= self.bytes {
            return Ok(());
        }
        let Some(reservation) = &mut self.reservation else {
            let larger = Self::zeros(&self.stream, purpose, bytes)?;
            // SAFETY: the range lies in both, and the smaller waits for the copy as it is dropped.
            let copy = |stream| unsafe {
                result::memcpy_dtod_async(larger.address, self.address, self.bytes, stream)
            };
            self.stream.call("copy", copy)?;
            *self = larger;
            return Ok(());
        };
        let (old, end) = (self.bytes, self.address + self.bytes as u64);
        let piece = bytes.next_multiple_of(reservation.granule) - old;
        let (kind, fits) = (self.stream.context.card.memory_kind(), old + piece <= reservation.bytes);
        // SAFETY: the piece lies in the reservation, after all that is mapped. Its mapping keeps it alive.
        take(&self.stream, purpose, piece, || unsafe {
            let mut memory = 0;
            if fits { sys::cuMemCreate(&mut memory, piece, &kind, 0).result() } else { Err(FULL) }?;
            sys::cuMemMap(end, piece, 0, memory, 0).result().and(sys::cuMemRelease(memory).result())?;
            let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
            let access =
                sys::cuMemSetAccess(end, piece, &sys::CUmemAccessDesc { location: kind.location, flags }, 1);
            access.result().inspect_err(|_| _ = sys::cuMemUnmap(end, piece))
        })?;
        reservation.pieces.push(piece);
        self.bytes += piece;
        self.clear(old)
    }

    /// Whether this stream's kernels can reach it.
    pub fn is_beside(&self, stream: &Stream) -> bool {
        Arc::ptr_eq(&self.stream.context, &stream.context)
    }

    fn clear(&self, from: usize) -> Result<(), Error> {
        let (address, bytes) = (self.at(from, 0), self.bytes - from);
        // SAFETY: the range lies in the buffer.
        self.stream
            .call("clear memory", |stream| unsafe { result::memset_d8_async(address, 0, bytes, stream) })
    }

    /// Waits for the device.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        // SAFETY: the bytes are borrowed until the copy has ended.
        unsafe { self.start_writing(offset, bytes) }?;
        self.stream.wait()
    }

    /// Waits for the device.
    pub fn read<T: Pod>(&self, offset: usize, elements: &mut [T]) -> Result<(), Error> {
        let address = self.at(offset, size_of_val(elements));
        if !elements.is_empty() {
            // SAFETY: the range lies in the buffer, any bits make an element, and they are borrowed until the end.
            self.stream.call("read back", |stream| unsafe {
                result::memcpy_dtoh_async(elements, address, stream)
            })?;
        }
        self.stream.wait()
    }

    /// # Safety
    /// The elements stay as they are until the stream has been waited for.
    pub unsafe fn start_writing<T: Pod>(&self, offset: usize, elements: &[T]) -> Result<(), Error> {
        let address = self.at(offset, size_of_val(elements));
        // SAFETY: the range lies in the buffer, and the caller answers for the rest.
        self.stream.call("upload", |stream| unsafe { result::memcpy_htod_async(address, elements, stream) })
    }

    fn at(&self, offset: usize, bytes: usize) -> u64 {
        assert!(offset + bytes <= self.bytes, "a copy lies within its buffer");
        self.address + offset as u64
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.stream.drain();
        // SAFETY: each part is freed once, and no kernel is still using it.
        unsafe {
            if let Some(Reservation { bytes, pieces, .. }) = &self.reservation {
                let mut start = self.address;
                for &piece in pieces {
                    sys::cuMemUnmap(start, piece);
                    start += piece as u64;
                }
                sys::cuMemAddressFree(self.address, *bytes);
            } else {
                _ = result::free_sync(self.address);
            }
        }
        self.stream.context.held.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// Counts the bytes that `allocate` takes against what kvern is allowed.
fn take<T>(
    stream: &Stream,
    purpose: &str,
    bytes: usize,
    allocate: impl FnOnce() -> Result<T, DriverError>,
) -> Result<T, Error> {
    let context = &stream.context;
    let allowed = if bytes <= context.allowance() { context.enter() } else { Err(FULL) };
    let taken = match allowed.and_then(|()| allocate()) {
        Err(FULL) => return Err(shortage(purpose, bytes, context.free_bytes()?)),
        outcome => outcome.map_err(|cause| failure("allocate", cause))?,
    };
    context.held.fetch_add(bytes, Ordering::Relaxed);
    Ok(taken)
}

fn shortage(purpose: &str, bytes: usize, free: usize) -> Error {
    Error::Memory {
        bytes,
        purpose: purpose.into(),
        cause: format!("the device is full, with {free} bytes free"),
    }
}

/// Words in page-locked host memory.
pub struct Pinned {
    stream: Arc<Stream>,
    first: ptr::NonNull<f32>,
    len: usize,
}

// SAFETY: it owns its words.
unsafe impl Send for Pinned {}

impl Pinned {
    pub fn empty(stream: &Arc<Stream>) -> Self {
        Self { stream: stream.clone(), first: ptr::NonNull::dangling(), len: 0 }
    }

    /// The first `len` words. If it must grow for them, it forgets what it held.
    pub fn words(&mut self, len: usize) -> Result<&mut [f32], Error> {
        if len > self.len {
            let len = len.max(2 * self.len);
            *self = Self::empty(&self.stream);
            // SAFETY: the memory is cleared before anything reads it.
            let first = self.stream.context.call("lock host memory", || unsafe {
                result::malloc_host(len * size_of::<f32>(), 0)
                    .inspect(|first| first.cast::<f32>().write_bytes(0, len))
            })?;
            (self.first, self.len) = (ptr::NonNull::new(first.cast()).expect("the driver gave memory"), len);
        }
        // SAFETY: it owns at least this many.
        Ok(unsafe { slice::from_raw_parts_mut(self.first.as_ptr(), len) })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if self.len > 0 {
            self.stream.drain();
            // SAFETY: it is freed once, and no copy is still using it.
            _ = unsafe { result::free_host(self.first.as_ptr().cast()) };
        }
    }
}
