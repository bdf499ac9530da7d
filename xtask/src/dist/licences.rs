//! The notices of the crates that are linked into a release.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde::Deserialize;

use crate::Result;
use crate::workspace::{output, root};

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    license: Option<String>,
    repository: Option<String>,
    /// The workspace's own crates have none.
    source: Option<String>,
    manifest_path: PathBuf,
}

/// A list of the crates, then each distinct text that they ship, under the names of those that ship it.
pub fn of_dependencies(platform: &str) -> Result<String> {
    let cargo =
        |arguments: &str| output(Command::new("cargo").args(arguments.split(' ')).current_dir(root()));
    let tree = cargo(
        "tree --locked -p kvern-cli -p kvern-c --edges=normal,no-proc-macro --prefix=none --no-dedupe",
    )?;
    let linked: HashSet<&str> = tree.lines().collect();
    let metadata = cargo(&format!("metadata --locked --format-version=1 --filter-platform={platform}"))?;

    let mut notice = String::from("kvern is built with these crates, each under its own licence.\n\n");
    let mut texts = BTreeMap::<String, Vec<String>>::new();
    for package in serde_json::from_str::<Metadata>(&metadata)?.packages {
        let title = format!("{} v{}", package.name, package.version);
        if package.source.is_none() || !linked.contains(&*title) {
            continue;
        }
        let licence = package.license.ok_or_else(|| format!("{title} names no licence"))?;
        writeln!(notice, "{title}: {licence} {}", package.repository.unwrap_or_default())?;
        for entry in fs::read_dir(package.manifest_path.with_file_name(""))? {
            let (entry, starts) = (entry?, ["LICEN", "COPY", "NOTICE", "UNLICEN"]);
            let name = entry.file_name().display().to_string().to_uppercase();
            if starts.iter().any(|start| name.starts_with(start)) && entry.path().is_file() {
                let text = String::from_utf8_lossy(&fs::read(entry.path())?).trim().to_owned();
                texts.entry(text).or_default().push(package.name.clone());
            }
        }
    }
    for (text, names) in texts {
        writeln!(notice, "\n{}\n{}:\n\n{text}", "-".repeat(80), names.join(", "))?;
    }
    let of_page = fs::read_to_string(root().join("apps/server/vendor/LICENSES.txt"))?;
    writeln!(notice, "\n{}\nThe chat page has code from these npm packages.\n\n{of_page}", "=".repeat(80))?;
    Ok(notice)
}
