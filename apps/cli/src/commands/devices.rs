//! `kvern devices`: what a model can run on.

use clap::Args;
use kvern_devices::DeviceChoice;

use crate::flags::ThreadsFlag;
use crate::outcome::{Result, print};

/// List the devices, and say why any is missing
#[derive(Args)]
#[command(after_help = "Example:\n  kvern devices --perf")]
pub struct Devices {
    /// Also time memory and products, which bound decoding and prompts
    #[arg(long)]
    perf: bool,
    #[command(flatten)]
    threads: ThreadsFlag,
}

impl Devices {
    pub fn run(&self) -> Result {
        for device in kvern_devices::list() {
            let is_timed = self.perf && device.choice == DeviceChoice::Cpu && device.status.is_ok();
            let status = device.status.unwrap_or_else(|cause| format!("missing: {cause}"));
            print(&format!("{:8}{status}\n", device.choice))?;
            if is_timed {
                let ceilings = kvern_devices::cpu_ceilings(&self.threads.options())?;
                for (name, rate) in [
                    ("memory, GB", ceilings.bytes),
                    ("int8 products, G", ceilings.byte_products),
                    ("f32 products, G", ceilings.float_products),
                ] {
                    print(&format!("{:8}{name} a second: {:.1}\n", "", rate / 1e9))?;
                }
            }
        }
        Ok(())
    }
}
