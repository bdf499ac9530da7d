//! `kvern check`: a device against the reference interpreter.

use clap::Args;
use kvern_devices::{DeviceOptions, conformance};

use crate::flags::{DeviceFlags, ThreadsFlag};
use crate::outcome::{Failure, Result, print};

/// Run every op and weight type on a device, and compare with the reference
#[derive(Args)]
#[command(after_help = "Example:\n  kvern check --device cpu --perf -o linear")]
pub struct Check {
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    threads: ThreadsFlag,
    /// Run only the cases whose name holds this; it may be repeated
    #[arg(short, long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    only: Vec<String>,
    /// Also time each case
    #[arg(long)]
    perf: bool,
}

impl Check {
    pub fn run(&self) -> Result {
        let backend =
            self.device.open(&DeviceOptions { never_falls_back: true, ..self.threads.options() })?;
        let mut cases = conformance::cases();
        cases.retain(|case| {
            self.only.iter().any(|text| case.name().to_lowercase().contains(&text.to_lowercase()))
        });
        let Some(width) = cases.iter().map(|case| case.name().chars().count()).max() else {
            return Err(Failure::Usage(format!("no case has {:?} in its name", self.only.join(" or "))));
        };
        let (mut failures, mut tolerance) = (0, 0.0);
        for case in &cases {
            let outcome = case.check(&*backend);
            let passed = outcome.as_ref().is_ok_and(|outcome| outcome.passed());
            failures += usize::from(!passed);
            tolerance = outcome.as_ref().map_or(0.0, |outcome| outcome.tolerance).max(tolerance);
            let mut detail =
                outcome.map_or_else(|cause| cause.to_string(), |o| format!("error {:<7.1e}", o.error));
            if self.perf && passed {
                detail += &format!("{:>11.1} µs", case.time(&*backend)?.as_secs_f64() * 1e6);
            }
            let verdict = if passed { "ok" } else { "FAILED" };
            print(&format!("{:width$}  {verdict:6}  {}\n", case.name(), detail.trim_end()))?;
        }
        let (total, device) = (cases.len(), backend.name());
        if failures > 0 {
            return Err(Failure::Failed(format!("{failures} of {total} cases failed on {device}")));
        }
        print(&format!("All {total} cases on {device} are within {tolerance:.0e} of the reference.\n"))
    }
}
