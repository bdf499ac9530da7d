//! Checks that need more of Rust than a default install has. They use the oldest compiler that kvern supports.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use clap::Args;

use crate::workspace::{output, run, target, xtask};
use crate::{Result, conda};

const CONDA_PACKAGES: &[&str] = &[
    "rust=1.94.0",
    "rust-src=1.94.0",
    "rust-std-aarch64-apple-darwin=1.94.0",
    "rust-std-aarch64-unknown-linux-gnu=1.94.0",
    "rust-std-x86_64-pc-windows-msvc=1.94.0",
];
const ARM_LINUX: &str = "aarch64-unknown-linux-gnu";
pub const ARM_MACOS: &str = "aarch64-apple-darwin";

/// Type-check the workspace and its tests for Linux on Arm, macOS and Windows
///
/// Needs Linux, micromamba, the network, and Debian's gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
#[derive(Args)]
pub struct Cross {
    /// The platforms, by Rust's names for them
    #[arg(value_parser = Self::PLATFORMS, default_values = Self::PLATFORMS)]
    platforms: Vec<String>,
}

impl Cross {
    const PLATFORMS: [&str; 3] = [ARM_LINUX, ARM_MACOS, "x86_64-pc-windows-msvc"];

    pub fn run(&self) -> Result {
        // One at a time, since together they would share features that only Linux wants.
        self.platforms
            .iter()
            .try_for_each(|platform| run(cargo("check", platform)?.args(["--workspace", "--all-targets"])))
    }
}

/// Run `kvern check` on each set of Arm kernels, under qemu
///
/// Needs Linux, micromamba, the network, and Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user.
#[derive(Args)]
pub struct Arm {
    /// Keep the cases whose name holds this text, which may be repeated [default: all]
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
}

impl Arm {
    /// Each set, and a processor that has nothing more, which must therefore choose it and run no other's code.
    const SETS: [[&str; 2]; 3] =
        [["i8mm", "max,sve=off,pauth-impdef=on"], ["dotprod", "neoverse-n1"], ["portable", "cortex-a72"]];

    pub fn run(&self) -> Result {
        let mut build = cargo("build", ARM_LINUX)?;
        build.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
        build.args(["--package", "kvern-cli", "--no-default-features"]);
        // Only the kernels and the reference interpreter need to be fast.
        build.args(["--config", "profile.dev.opt-level=0"]);
        run(build.args(["--config", "profile.dev.package.kvern-plan.opt-level=1"]))?;
        let binary = &builds()?.join(ARM_LINUX).join("debug/kvern");
        // Most of the time goes to the reference interpreter, on one thread.
        let outcomes = thread::scope(|scope| {
            let checks = Self::SETS
                .map(|set| scope.spawn(move || self.check(binary, set).map_err(|error| error.to_string())));
            checks.map(|check| check.join().expect("a check does not panic"))
        });
        Ok(outcomes.into_iter().collect::<std::result::Result<(), _>>()?)
    }

    fn check(&self, binary: &Path, [set, processor]: [&str; 2]) -> Result {
        let kvern = |arguments: &[&str]| {
            let mut qemu = Command::new("qemu-aarch64");
            qemu.args(["-L", "/usr/aarch64-linux-gnu", "-cpu", processor]).arg(binary).args(arguments);
            qemu.env_remove("KVERN_CPU_ISA");
            qemu
        };
        let devices = output(&mut kvern(&["devices"]))?;
        if !devices.contains(&format!("{set} kernels")) {
            return Err(format!("{processor} did not choose the {set} kernels:\n{devices}").into());
        }
        // The portable kernels have no code of Arm's own.
        let only = if set == "portable" { &["Q4_K".into()] } else { &self.only[..] };
        let report = kvern(&["check"]).args(only.iter().map(|text| format!("--only={text}"))).output()?;
        let lines = String::from_utf8_lossy(&report.stdout);
        lines.lines().filter(|line| !line.contains("  ok  ")).for_each(|line| eprintln!("{set}: {line}"));
        if !report.status.success() {
            return Err(
                format!("{set}, {}: {}", report.status, String::from_utf8_lossy(&report.stderr)).into()
            );
        }
        Ok(())
    }
}

/// Run the CPU's tests under ThreadSanitizer, which must report nothing but a race planted on purpose
///
/// Needs Linux, micromamba and the network.
#[derive(Args)]
pub struct Sanitize {
    /// Arguments for the test harness, such as `--skip NAME`
    #[arg(last = true)]
    harness: Vec<OsString>,
}

impl Sanitize {
    pub fn run(&self) -> Result {
        // loom runs its models on one thread, and switches stacks behind the sanitizer's back.
        run(sanitized_tests()?.args(["--skip", "loom_"]).args(&self.harness))?;
        let planted = sanitized_tests()?.args(["--ignored", "planted_race"]).output()?;
        let report = String::from_utf8_lossy(&planted.stderr);
        if planted.status.success() || !report.contains("ThreadSanitizer: data race") {
            return Err(format!("ThreadSanitizer missed the planted race:\n{report}").into());
        }
        eprintln!("ThreadSanitizer reported the planted race, and nothing else.");
        Ok(())
    }
}

/// A command that takes the harness's arguments.
fn sanitized_tests() -> Result<Command> {
    let mut cargo = cargo("test", &format!("{}-unknown-linux-gnu", env::consts::ARCH))?;
    // The standard library is rebuilt, or its own synchronisation would go unseen.
    cargo.args(["-Zbuild-std", "--tests", "--package", "kvern-cpu", "--package", "kvern-devices"]);
    cargo.args(["--features", "kvern-cpu/planted-race", "--"]);
    // Threads share work alike in every set of kernels, and each set takes a minute to compile.
    cargo.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", "-Zsanitizer=thread --cfg fewer_kernels");
    cargo.env("TSAN_OPTIONS", "halt_on_error=1");
    Ok(cargo)
}

/// The target folder of this compiler's builds.
pub fn builds() -> Result<PathBuf> {
    Ok(target()?.join("toolchain-builds"))
}

pub fn cargo(command: &str, platform: &str) -> Result<Command> {
    let programs = conda::environment("toolchain", CONDA_PACKAGES, "", |_| Ok(()))?.join("bin");
    let mut cargo = Command::new(programs.join("cargo"));
    cargo.args([command, "--locked", "--target", platform]).current_dir(xtask());
    cargo.env("CARGO_TARGET_DIR", builds()?).env("RUSTC", programs.join("rustc"));
    cargo.env("RUSTDOC", programs.join("rustdoc"));
    // conda-forge's compiler would look for conda-forge's linker.
    cargo.env(format!("CARGO_TARGET_{}_UNKNOWN_LINUX_GNU_LINKER", env::consts::ARCH.to_uppercase()), "cc");
    Ok(cargo)
}
