//! Chooses an NVRTC that suits the driver, and compiles modules with it.

use std::env;
use std::ffi::OsString;
use std::hash::{Hash, Hasher};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use kvern_base::log;
use kvern_plan::{Error, cache};

use crate::nvrtc::{Compiled, Failure, Nvrtc};
use crate::source::Module;
use crate::{CACHE, libraries};

const OLDEST: i32 = 12;
/// The last is because a module uses only a part of the files that it shares with others.
const OPTIONS: [&str; 3] = ["--std=c++17", "--device-as-default-execution-space", "--diag-suppress=177"];

#[derive(Clone, Copy, Debug)]
pub struct Compiler(&'static Nvrtc);

impl Hash for Compiler {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.version().hash(hasher);
    }
}

impl Compiler {
    /// The first that a driver of this major version can serve.
    pub fn find(driver: i32) -> Result<Self, String> {
        static FOUND: OnceLock<Result<Nvrtc, String>> = OnceLock::new();
        FOUND.get_or_init(|| search(driver)).as_ref().map(Self).map_err(String::clone)
    }

    pub fn version(self) -> [i32; 2] {
        self.0.version
    }

    /// A module as machine code for a compute capability. For one that NVRTC does not know, it is PTX, which the driver
    /// compiles.
    pub fn image(self, module: &Module, [major, minor]: [i32; 2]) -> Result<Vec<u8>, Error> {
        // Only this target has the warpgroup instructions.
        let variant = if [major, minor] == [9, 0] { "a" } else { "" };
        let (text, target) = (module.text(), format!("sm_{major}{minor}{variant}"));
        let compile = |target: &str, form: &str| {
            let target = format!("--gpu-architecture={target}");
            self.0.compile(&text, &[&OPTIONS[..], &[&target]].concat(), form)
        };
        cache::kept(CACHE, (&text, &target, OPTIONS, self), || {
            log::debug!("compiling {} for compute capability {major}.{minor}", module.name());
            let compiled = match compile(&target, "CUBIN") {
                Err(Failure::UnknownOption) => {
                    compile(if major >= 9 { "compute_90" } else { "compute_75" }, "PTX")
                }
                compiled => compiled,
            };
            let failed = |cause: &str| Error::Device(format!("cannot compile {}: {cause}", module.name()));
            match compiled {
                Ok(Compiled { code, warnings }) => {
                    if !warnings.is_empty() {
                        log::warn!("NVRTC: {warnings}");
                    }
                    Ok(code)
                }
                Err(Failure::UnknownOption) => Err(failed("NVRTC does not know an option")),
                Err(Failure::Other(cause)) => Err(failed(&cause)),
            }
        })
    }
}

/// Asks the system's loader, and then looks in toolkits and Python's packages.
fn search(driver: i32) -> Result<Nvrtc, String> {
    let (majors, folders) = ((OLDEST..=driver).rev(), libraries::folders(|name| env::var_os(name)));
    let names =
        [libloading::library_filename("nvrtc")].into_iter().chain(majors.clone().map(libraries::name));
    let installed =
        majors.flat_map(|major| folders.iter().filter_map(move |at| libraries::nvrtc_in(at, major)));
    let installed = installed.filter_map(|mut files| {
        let compiler = files.pop();
        for file in files {
            // SAFETY: its initialisers ask nothing of the caller. It stays loaded, so that NVRTC gets it by name.
            _ = unsafe { libloading::Library::new(&file) }.map(ManuallyDrop::new);
        }
        compiler.map(OsString::from)
    });
    let mut problem = "NVRTC (libnvrtc) is missing".to_owned();
    for nvrtc in names.chain(installed).filter_map(|file| Nvrtc::load(&file).ok()) {
        let [major, minor] = nvrtc.version;
        if (OLDEST..=driver).contains(&major) {
            return Ok(nvrtc);
        }
        problem =
            format!("NVRTC is version {major}.{minor}, and this driver needs one from {OLDEST} to {driver}");
    }
    let package = if driver >= 13 { "nvidia-cuda-nvrtc" } else { "nvidia-cuda-nvrtc-cu12" };
    Err(format!("{problem}: install a CUDA toolkit, or `pip install {package}`"))
}
