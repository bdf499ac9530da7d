//! Compiles the kernels with NVRTC.

use std::env;
use std::ffi::CString;
use std::mem::ManuallyDrop;

use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;
use kvern_base::log;
use kvern_plan::Error;

use crate::source::Module;
use crate::{cache, libraries};

/// The major versions that cudarc can name, newest first.
const MAJORS: [i32; 2] = [13, 12];

/// A module uses only a part of the files that it shares with others.
const NOTHING_IS_UNUSED: &str = "--diag-suppress=177";

/// NVRTC, once it is known to be there: cudarc panics on a library that is not.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Compiler {
    pub version: [i32; 2],
}

impl Compiler {
    /// Takes what the system's loader finds, or else the newest that a driver of this major version can serve.
    pub fn find(driver: i32) -> Result<Self, String> {
        // SAFETY: NVRTC's initialisers ask nothing of the caller.
        let is_loaded = || unsafe { sys::is_culib_present() };
        if !is_loaded() {
            let folders = libraries::folders(|name| env::var_os(name));
            let mut majors = MAJORS.into_iter().filter(|&major| major <= driver);
            let files = majors.find_map(|major| folders.iter().find_map(|at| libraries::nvrtc_in(at, major)));
            for file in files.unwrap_or_default() {
                // SAFETY: as above. It stays loaded, so that cudarc gets it by name.
                let loaded = unsafe { libloading::Library::new(&file) }.map(ManuallyDrop::new);
                loaded.map_err(|cause| format!("cannot load {}: {cause}", file.display()))?;
            }
        }
        if !is_loaded() {
            let package = if driver >= 13 { "nvidia-cuda-nvrtc" } else { "nvidia-cuda-nvrtc-cu12" };
            return Err(format!(
                "NVRTC (libnvrtc) is missing: install a CUDA toolkit, or `pip install {package}`"
            ));
        }
        let [mut major, mut minor] = [0; 2];
        // SAFETY: both pointers are to integers.
        let asked = unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result();
        asked.map_err(|cause| format!("NVRTC does not give its version: {cause}"))?;
        if major < MAJORS[1] {
            return Err(format!("NVRTC is version {major}.{minor}, and {} or later is needed", MAJORS[1]));
        }
        Ok(Self { version: [major, minor] })
    }

    /// A module as machine code for a compute capability.
    pub fn image(self, module: &Module, [major, minor]: [i32; 2]) -> Result<Vec<u8>, Error> {
        // Only this target has the warpgroup instructions.
        let variant = if [major, minor] == [9, 0] { "a" } else { "" };
        let (text, target) = (module.text(), format!("--gpu-architecture=sm_{major}{minor}{variant}"));
        let options = [&target, "--std=c++17", "--device-as-default-execution-space", NOTHING_IS_UNUSED];
        let compile = || {
            log::debug!("compiling {} for compute capability {major}.{minor}", module.name());
            compile(&text, &options)
                .map_err(|cause| Error::Device(format!("cannot compile {}: {cause}", module.name())))
        };
        cache::kept((&text, options, self), compile)
    }
}

fn compile(text: &str, options: &[&str]) -> Result<Vec<u8>, String> {
    let text = CString::new(text).expect("the kernels hold no NUL");
    let mut program = result::create_program(&text, Some(c"kernels")).map_err(|cause| cause.to_string())?;
    let (mut image, mut messages) = (Vec::new(), Vec::new());
    // SAFETY: the program lives until the end, and the image has the size that NVRTC gives for it.
    let outcome: Result<(), NvrtcError> = (|| unsafe {
        let (compiled, mut len) = (result::compile_program(program, options), 0);
        messages = result::get_program_log(program)?;
        compiled?;
        sys::nvrtcGetCUBINSize(program, &mut len).result()?;
        image.resize(len, 0);
        sys::nvrtcGetCUBIN(program, image.as_mut_ptr().cast()).result()
    })();
    // SAFETY: nothing uses it again.
    unsafe { sys::nvrtcDestroyProgram(&mut program) };
    let messages = String::from_utf8_lossy(bytemuck::cast_slice(&messages));
    let messages = messages.trim_end_matches(['\0', '\n']);
    outcome.map_err(|cause| format!("{:?}\n{messages}", cause.0))?;
    if !messages.is_empty() {
        log::warn!("NVRTC: {messages}");
    }
    Ok(image)
}
