//! Lets the host reach a buffer.

use std::fmt::Display;
use std::ops::RangeTo;
use std::sync::mpsc;

use kvern_plan::Error;
use wgpu::{BufferAsyncError, MapMode};

use crate::device::Buffer;

/// A request for the host to reach the start of a buffer.
pub struct Mapping(RangeTo<u64>, mpsc::Receiver<Result<(), BufferAsyncError>>);

impl Mapping {
    pub fn start(buffer: &Buffer, mode: MapMode, bytes: usize) -> Self {
        let (range, (sender, mapped)) = (..bytes as u64, mpsc::sync_channel(1));
        buffer.map_async(mode, range, move |outcome| _ = sender.send(outcome));
        Self(range, mapped)
    }

    /// The device must have been waited for. Another thread's wait may be the one that calls back.
    pub fn finish<T, E: Display>(self, view: impl FnOnce(RangeTo<u64>) -> Result<T, E>) -> Result<T, Error> {
        let failure =
            |cause: &dyn Display| Error::Device(format!("cannot reach the device's memory: {cause}"));
        self.1.recv().map_err(|error| failure(&error))?.map_err(|error| failure(&error))?;
        view(self.0).map_err(|error| failure(&error))
    }
}
