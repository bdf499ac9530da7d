//! The calls to NVRTC. It is loaded here, and not by cudarc, which would take whichever version it met first.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::ptr;

use libloading::Library;

type Program = *mut c_void;
type Size = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type Fetch = unsafe extern "C" fn(Program, *mut u8) -> c_int;

/// `NVRTC_ERROR_INVALID_OPTION`.
const INVALID_OPTION: c_int = 5;

#[derive(Debug)]
pub struct Nvrtc {
    library: Library,
    pub version: [i32; 2],
}

pub struct Compiled {
    pub code: Vec<u8>,
    pub warnings: String,
}

pub enum Failure {
    /// As a target that is newer than the compiler is.
    UnknownOption,
    Other(String),
}

impl From<libloading::Error> for Failure {
    fn from(error: libloading::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl Nvrtc {
    pub fn load(file: &OsStr) -> Result<Self, libloading::Error> {
        let [mut major, mut minor] = [0; 2];
        // SAFETY: NVRTC's initialisers ask nothing of the caller, and this is the function's signature.
        unsafe {
            let library = Library::new(file)?;
            library.get::<unsafe extern "C" fn(&mut c_int, &mut c_int) -> c_int>("nvrtcVersion")?(
                &mut major, &mut minor,
            );
            Ok(Self { library, version: [major, minor] })
        }
    }

    /// `form` is `CUBIN` or `PTX`.
    pub fn compile(&self, text: &str, options: &[&str], form: &str) -> Result<Compiled, Failure> {
        type Create =
            unsafe extern "C" fn(&mut Program, *const c_char, *const c_char, c_int, usize, usize) -> c_int;
        type Compile = unsafe extern "C" fn(Program, c_int, *const *const c_char) -> c_int;
        type Destroy = unsafe extern "C" fn(&mut Program) -> c_int;
        let terminated = |text: &str| CString::new(text).expect("kernels and options hold no NUL");
        let (text, options) = (terminated(text), Vec::from_iter(options.iter().copied().map(terminated)));
        let (options, mut program) =
            (Vec::from_iter(options.iter().map(|option| option.as_ptr())), ptr::null_mut());
        // SAFETY: these are the functions' signatures. The strings outlive the program, which is destroyed once.
        let (status, log, code) = unsafe {
            let create = self.library.get::<Create>("nvrtcCreateProgram")?;
            let compile = self.library.get::<Compile>("nvrtcCompileProgram")?;
            let destroy = self.library.get::<Destroy>("nvrtcDestroyProgram")?;
            if create(&mut program, text.as_ptr(), c"kernels".as_ptr(), 0, 0, 0) != 0 {
                return Err(Failure::Other("NVRTC cannot start".into()));
            }
            let status = compile(program, options.len() as c_int, options.as_ptr());
            let outputs = (status, self.output(program, "ProgramLog"), self.output(program, form));
            destroy(&mut program);
            outputs
        };
        let log =
            CStr::from_bytes_until_nul(&log?).unwrap_or_default().to_string_lossy().trim_end().to_owned();
        match status {
            0 => Ok(Compiled { code: code?, warnings: log }),
            INVALID_OPTION => Err(Failure::UnknownOption),
            _ => Err(Failure::Other(format!("NVRTC's error {status}\n{log}"))),
        }
    }

    /// # Safety
    /// The program is alive.
    unsafe fn output(&self, program: Program, name: &str) -> Result<Vec<u8>, Failure> {
        let (mut len, mut bytes) = (0, Vec::new());
        // SAFETY: these are the functions' signatures, and the bytes are as many as NVRTC asks for.
        let status = unsafe {
            self.library.get::<Size>(&format!("nvrtcGet{name}Size"))?(program, &mut len);
            bytes.resize(len, 0);
            self.library.get::<Fetch>(&format!("nvrtcGet{name}"))?(program, bytes.as_mut_ptr())
        };
        if status == 0 { Ok(bytes) } else { Err(Failure::Other(format!("NVRTC gives no {name}"))) }
    }
}
