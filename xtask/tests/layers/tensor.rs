//! The tensor library stands alone: no crate in `tensor/` depends on one of the workspace's outside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;

#[derive(Deserialize)]
struct Workspace {
    workspace_root: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    manifest_path: PathBuf,
    /// Of every kind and for every platform, optional ones included.
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    path: Option<PathBuf>,
}

/// The dependencies that leave `tensor/`, in the workspace that holds `folder`.
fn leaks(folder: &Path) -> Vec<String> {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let Workspace { workspace_root, packages } = serde_json::from_slice(&output.stdout).unwrap();
    let tensor = workspace_root.join("tensor");
    let (inside, outside): (Vec<_>, Vec<_>) =
        packages.iter().partition(|package| package.manifest_path.starts_with(&tensor));
    assert!(!inside.is_empty(), "there is no crate in {}", tensor.display());
    let leaves = |dependency: &&Dependency| match &dependency.path {
        Some(path) => !path.starts_with(&tensor),
        None => outside.iter().any(|package| package.name == dependency.name),
    };
    let of = |package: &Package| -> Vec<_> {
        package
            .dependencies
            .iter()
            .filter(leaves)
            .map(|on| format!("{} on {}", package.name, on.name))
            .collect()
    };
    inside.into_iter().flat_map(of).collect()
}

#[test]
fn no_tensor_crate_depends_on_one_outside() {
    assert_eq!(leaks(Path::new(env!("CARGO_MANIFEST_DIR"))), [""; 0]);
}

#[test]
fn a_leak_of_any_kind_is_found() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("Cargo.toml"), "[workspace]\nmembers = ['tensor/*', 'llm/*']").unwrap();
    let write = |layer: &str, name: &str, dependencies: &str| {
        let folder = root.path().join(layer).join(name);
        fs::create_dir_all(&folder).unwrap();
        let manifest = format!("[package]\nname = '{name}'\n[lib]\npath = 'lib.rs'\n{dependencies}");
        fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    };
    write("tensor", "low", "[dependencies]\nhalf = '2'");
    write("llm", "text", "[dependencies]\nlow.path = '../../tensor/low'");
    write("tensor", "high", "[dependencies]\nlow.path = '../low'");
    assert_eq!(leaks(root.path()), [""; 0]);
    for leak in [
        "[dependencies]\ntext.path = '../../llm/text'",
        "[dev-dependencies]\ntext.path = '../../llm/text'",
        "[build-dependencies]\ntext.path = '../../llm/text'",
        "[target.'cfg(windows)'.dependencies]\nalias = { package = 'text', version = '1', optional = true }",
    ] {
        write("tensor", "high", leak);
        assert_eq!(leaks(root.path()), ["high on text"], "{leak}");
    }
}
