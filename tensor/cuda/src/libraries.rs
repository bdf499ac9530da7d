//! Finds NVRTC in a toolkit, or in NVIDIA's Python packages.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The folders that may hold it, likeliest first. `variable` reads the environment.
pub fn folders(variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let paths = |name: &str| Vec::from_iter(env::split_paths(&variable(name).unwrap_or_default()));
    let toolkits =
        [paths("CUDA_HOME"), paths("CUDA_PATH"), vec!["/usr/local/cuda".into(), "/opt/cuda".into()]];
    let homes = paths("HOME").into_iter().map(|home| home.join(".local"));
    let programs = paths("PATH").into_iter().filter_map(|bin| Some(bin.parent()?.to_owned()));
    let prefixes = paths("VIRTUAL_ENV").into_iter().chain(paths("CONDA_PREFIX")).chain(homes).chain(programs);
    let pythons = prefixes.flat_map(|prefix| entries(&prefix.join("lib"), "python3"));
    let sites = pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.join(site)));
    let packages = paths("PYTHONPATH").into_iter().chain(sites);
    let packages =
        packages.flat_map(|site| ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"].map(|lib| site.join(lib)));
    let folders = toolkits.into_iter().flatten().map(|toolkit| toolkit.join("lib64")).chain(packages);
    // No code is loaded from wherever the user happens to stand.
    folders.filter(|folder| folder.is_absolute() && folder.is_dir()).collect()
}

/// The library's file for a major version.
pub fn name(major: i32) -> OsString {
    if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") }.into()
}

/// The files to load for one major version, if a folder has it. NVRTC asks for the others by name, so it comes last.
pub fn nvrtc_in(folder: &Path, major: i32) -> Option<Vec<PathBuf>> {
    let compiler = Some(folder.join(format!("libnvrtc.so.{major}"))).filter(|file| file.exists())?;
    Some([entries(folder, &format!("libnvrtc-builtins.so.{major}")), vec![compiler]].concat())
}

/// Those whose names start so, in order.
fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    let mut paths: Vec<PathBuf> = named.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn toolkits_come_before_python_packages() {
        let root = tempfile::tempdir().unwrap();
        let expected = [
            "toolkit/lib64",
            "venv/lib/python3.12/site-packages/nvidia/cu13/lib",
            "usr/lib/python3/dist-packages/nvidia/cuda_nvrtc/lib",
        ]
        .map(|folder| root.path().join(folder));
        expected.iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        let variables = [("PATH", "usr/bin"), ("VIRTUAL_ENV", "venv"), ("CUDA_HOME", "toolkit")];
        let variable = |name: &str| {
            variables.iter().find(|pair| pair.0 == name).map(|pair| root.path().join(pair.1).into())
        };
        let mut found = folders(variable);
        found.retain(|folder| folder.starts_with(&root));
        assert_eq!(found, expected);

        let files = ["libnvrtc-builtins.so.12.9", "libnvrtc.so.12"].map(|name| root.path().join(name));
        files.iter().for_each(|file| fs::write(file, "").unwrap());
        assert_eq!([13, 12].map(|major| nvrtc_in(root.path(), major)), [None, Some(files.into())]);
    }
}
