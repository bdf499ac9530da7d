//! What takes the place of `gpu.rs` in a build without that feature.

use kvern_plan::{Backend, Error};

use crate::DeviceChoice;

pub fn describe(choice: DeviceChoice) -> Result<String, Error> {
    Err(missing(choice))
}

pub fn open(choice: DeviceChoice) -> Result<Vec<Box<dyn Backend>>, Error> {
    Err(missing(choice))
}

pub fn trusted(_cpu: &dyn Backend) -> Vec<Box<dyn Backend>> {
    Vec::new()
}

fn missing(choice: DeviceChoice) -> Error {
    Error::Device(format!("kvern was built without the feature `gpu`, so it has no {choice} back end"))
}
