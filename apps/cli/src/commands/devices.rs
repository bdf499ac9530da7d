//! `kvern devices`: what a model can run on.

use clap::Args;

use crate::outcome::{Result, print};

/// List the devices, and say why any is missing
#[derive(Args)]
#[command(after_help = "Example:\n  kvern devices")]
pub struct Devices {}

impl Devices {
    pub fn run(&self) -> Result {
        kvern_devices::list().into_iter().try_for_each(|device| {
            let status = device.status.unwrap_or_else(|cause| format!("missing: {cause}"));
            print(&format!("{:8}{status}\n", device.choice))
        })
    }
}
