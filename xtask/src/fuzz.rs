//! Builds xtask/fuzz with coverage, and runs its targets.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::thread;

use clap::Args;

use crate::Result;
use crate::workspace::{run, target, xtask};

/// Coverage slows code down about tenfold, so ten seconds stand for one. The last option favours quick inputs.
const OPTIONS: [&str; 4] =
    ["-timeout=10", "-rss_limit_mb=1024", "-max_len=16384", "-entropic_scale_per_exec_time=1"];

/// Fuzz the parsers with libFuzzer
///
/// Needs Linux and g++. Logs, findings and a corpus that grows from run to run are in target/fuzz.
#[derive(Args)]
pub struct Fuzz {
    /// Names from xtask/fuzz/src/targets/mod.rs, such as gguf or request [default: all]
    targets: Vec<String>,
    /// The time for each
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// How many run at once [default: one for each core]
    #[arg(short, long)]
    jobs: Option<std::num::NonZeroUsize>,
}

impl Fuzz {
    pub fn run(&self) -> Result {
        run(Command::new("cargo")
            .args(["build", "--locked", "--package", "kvern-fuzz", "--features", "libfuzzer"])
            .env("RUSTC_WORKSPACE_WRAPPER", xtask().join("fuzz/instrument"))
            .current_dir(xtask()))?;
        let (binary, folder) = (&target()?.join("debug/kvern-fuzz"), &target()?.join("fuzz"));
        let corpus = folder.join("corpus");
        run(Command::new(binary).env("FUZZ_CORPUS", &corpus))?;

        let known: Vec<_> =
            fs::read_dir(corpus)?.flatten().map(|entry| entry.file_name().display().to_string()).collect();
        if let Some(name) = self.targets.iter().find(|name| !known.contains(name)) {
            return Err(format!("there is no target {name}, only {}", known.join(", ")).into());
        }
        let waiting = Mutex::new(if self.targets.is_empty() { &known } else { &self.targets }.iter());
        let next = || waiting.lock().expect("no job panics").next();
        let job = || -> Vec<String> {
            let errors = std::iter::from_fn(next).filter_map(|name| self.fuzz(name, binary, folder).err());
            errors.map(|error| error.to_string()).collect()
        };
        let count = self.jobs.map_or_else(thread::available_parallelism, Ok)?.get();
        let failures: Vec<_> = thread::scope(|scope| {
            let jobs: Vec<_> = (0..count).map(|_| scope.spawn(job)).collect();
            jobs.into_iter().flat_map(|job| job.join().expect("no job panics")).collect()
        });
        if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
    }

    fn fuzz(&self, name: &str, binary: &Path, folder: &Path) -> Result {
        let log = folder.join(format!("{name}.log"));
        let status = Command::new(binary)
            .args([format!("corpus/{name}"), format!("-artifact_prefix={name}-")])
            .arg(format!("-max_total_time={}", self.seconds))
            .args(OPTIONS)
            .env("FUZZ_TARGET", name)
            .current_dir(folder)
            .stderr(File::create(&log)?)
            .status()?;
        let text = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
        match text.lines().find(|line| line.starts_with("Done ")) {
            Some(summary) if status.success() => println!("{name}: {summary}"),
            _ => {
                return Err(
                    format!("{name} failed: {} has the fault, and names its input", log.display()).into()
                );
            }
        }
        Ok(())
    }
}
