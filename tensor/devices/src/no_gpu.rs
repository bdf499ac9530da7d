//! What takes the place of `gpu.rs` in a build without that feature.

use kvern_plan::{Backend, Error};

use crate::choice::Gpus;
use crate::{DeviceChoice, DeviceOptions};

pub fn describe(choice: DeviceChoice) -> Result<String, Error> {
    Err(missing(choice))
}

pub fn open(choice: DeviceChoice, _options: &DeviceOptions) -> Result<Gpus, Error> {
    Err(missing(choice))
}

pub fn trusted(_cpu: &dyn Backend, _options: &DeviceOptions) -> Option<Gpus> {
    None
}

fn missing(choice: DeviceChoice) -> Error {
    Error::Device(format!("kvern was built without the feature `gpu`, so it has no {choice} back end"))
}
