//! Devices.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use kvern::{Device, DeviceOptions};

use crate::handle::{create, free};
use crate::pointers::optional_text;
use crate::status::{c_text, kvern_status};

/// A started device, such as the CPU with its threads. The sessions and models on it take turns.
pub struct kvern_device {
    pub(crate) device: Device,
    name: CString,
}

/// Starts the device called `name`, such as "cpu", or the fastest if that is NULL or "auto".
///
/// `threads` is for the CPU, and includes the one that runs a session, or a model's own. 0 is one for each core that
/// the process may use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_device_new(
    name: *const c_char,
    threads: usize,
    device: Option<&mut MaybeUninit<*mut kvern_device>>,
) -> kvern_status {
    create(device, || {
        // SAFETY: by the header's rules.
        let options = DeviceOptions::new().name(unsafe { optional_text(name, "name") }?.unwrap_or("auto"));
        let device = Device::with(&if threads == 0 { options } else { options.threads(threads) })?;
        Ok(kvern_device { name: c_text(device.name()), device })
    })
}

/// A device's name, which lasts as long as the handle, or "" for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_device_name(device: Option<&kvern_device>) -> *const c_char {
    device.map_or(c"", |device| &device.name).as_ptr()
}

/// Frees the handle. The device stops once no session or model is using it.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_device_free(device: Option<Box<kvern_device>>) {
    free(device);
}
