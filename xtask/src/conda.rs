//! Programs from conda-forge, installed in the target folder on first use.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::workspace::{run, target};

/// The folder of an environment that has `packages`, and the `extras` that `add_extras` installs in it.
/// One that was finished from the same lists is kept.
pub fn environment(
    name: &str,
    packages: &[&str],
    extras: &str,
    add_extras: impl FnOnce(&Path) -> Result,
) -> Result<PathBuf> {
    let prefix = target()?.join(name);
    let (receipt, wanted) = (prefix.join("installed.txt"), format!("{packages:?}\n{extras}"));
    if fs::read_to_string(&receipt).is_ok_and(|installed| installed == wanted) {
        return Ok(prefix);
    }
    eprintln!("Installing the {name} in {} with micromamba", prefix.display());
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    run(Command::new("micromamba")
        .args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(&prefix)
        .args(packages))?;
    add_extras(&prefix)?;
    fs::write(receipt, wanted)?;
    Ok(prefix)
}
