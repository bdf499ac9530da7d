//! `cargo xtask hardware-report`: packs the folder whose script checks and times kvern on another machine.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use clap::Args;

use crate::workspace::{Binary, output, root, run, target, xtask};
use crate::{Result, judges};

const MIB: f64 = (1 << 20) as f64;
const LIMIT_MIB: f64 = 60.0;
/// It names the commit, and marks a folder as one whose contents may be replaced.
const LABEL: &str = "packed.txt";
const TUNING: &str = "tensor/cuda/src/tuning.txt";
/// The packed models are made again only when one of these changes.
const MODEL_SOURCES: [&str; 4] =
    ["report/pack_models.py", "conformance/families.py", "conformance/tiny.py", "tools/synth_gguf.py"];

/// Pack a folder whose report.py checks and times kvern on any machine that has Python and NumPy
///
/// Packing into the same folder again keeps its models, and takes seconds. The first time needs Linux, micromamba and
/// the network, and KVERN_TEST_DATA names the folder of test data.
#[derive(Args)]
pub struct HardwareReport {
    #[command(flatten)]
    binary: Binary,
    /// The folder [default: hardware-report in the target folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Also judge accuracy on this quantised GGUF file, which stays in the folder's real/
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
}

impl HardwareReport {
    pub fn run(&self) -> Result {
        let folder = self.out.clone().unwrap_or(target()?.join("hardware-report"));
        let is_occupied = fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some());
        if is_occupied && !folder.join(LABEL).exists() {
            return Err(format!("{} is neither empty nor a packed report", folder.display()).into());
        }
        let kvern = self.binary.build()?;
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(LABEL), commit())?;

        let compressed = File::create(folder.join("kvern.gz"))?;
        output(
            Command::new("gzip").args(["--stdout", "--no-name", "--force"]).arg(&kvern).stdout(compressed),
        )?;
        pack_scripts(&folder)?;
        if let Err(cause) = fs::copy(root().join(TUNING), folder.join("tuning.txt")) {
            eprintln!("warning: cannot copy {TUNING} for the sweep: {cause}");
        }
        pack_models(&folder.join("models"), &kvern)?;
        if let Some(model) = &self.model {
            let bytes =
                fs::read(model).map_err(|cause| format!("cannot read {}: {cause}", model.display()))?;
            let name = Path::new(model.file_name().unwrap_or_default()).with_extension("gguf");
            fs::write(emptied(&folder.join("real"))?.join(name), bytes)?;
        }

        let mib = size(&folder)? as f64 / MIB;
        if mib >= LIMIT_MIB {
            return Err(format!("{} has {mib:.1} MiB, and the limit is {LIMIT_MIB}", folder.display()).into());
        }
        println!(
            "{} has {mib:.1} MiB. Copy it anywhere, and run `python3 report.py` in it.",
            folder.display()
        );
        Ok(())
    }
}

fn commit() -> String {
    output(Command::new("git").args(["describe", "--always", "--dirty"]).current_dir(root()))
        .unwrap_or_else(|_| "an unknown commit\n".into())
}

fn pack_scripts(folder: &Path) -> Result {
    let source = xtask().join("report");
    fs::copy(source.join("report.py"), folder.join("report.py"))?;
    let package = folder.join("hardware");
    emptied(&package)?;
    for entry in fs::read_dir(source.join("hardware"))? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            fs::copy(entry.path(), package.join(entry.file_name()))?;
        }
    }
    Ok(())
}

fn pack_models(folder: &Path, kvern: &Path) -> Result {
    let mut hasher = DefaultHasher::new();
    for source in MODEL_SOURCES {
        fs::read(xtask().join(source))?.hash(&mut hasher);
    }
    let (receipt, wanted) = (folder.join("sources.txt"), format!("{:016x}\n", hasher.finish()));
    if fs::read_to_string(&receipt).is_ok_and(|found| found == wanted) {
        return Ok(());
    }
    if env::var_os("KVERN_TEST_DATA").is_none() {
        return Err("set KVERN_TEST_DATA to the folder that holds perplexity.txt".into());
    }
    run(judges::python()?
        .arg(xtask().join(MODEL_SOURCES[0]))
        .arg(emptied(folder)?)
        .env("KVERN_BINARY", kvern)
        .env("PYTHONPATH", env::join_paths(["conformance", "tools"].map(|name| xtask().join(name)))?))?;
    Ok(fs::write(receipt, wanted)?)
}

fn emptied(folder: &Path) -> io::Result<&Path> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir(folder).map(|()| folder)
}

fn size(path: &Path) -> io::Result<u64> {
    let metadata = fs::symlink_metadata(path)?;
    if !metadata.is_dir() {
        return Ok(metadata.len());
    }
    fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum()
}
