//! Builds the C library, and lays it out as C programs expect to find it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use clap::Args;

use crate::Result;
use crate::workspace::{root, run, target, xtask};

/// The name that programs load the shared library by, and the linker's flag that records it. The number rises
/// only if a program built against an older header would break.
const SHARED: (&str, &str) = if cfg!(target_os = "macos") {
    ("libkvern.0.dylib", "-install_name,@rpath/")
} else {
    ("libkvern.so.0", "-soname,")
};

/// Build libkvern, and install it with its header and pkg-config files
#[derive(Args)]
pub struct Library {
    /// The folder that gets include/, lib/ and lib/pkgconfig/, such as /usr/local
    pub prefix: PathBuf,
    /// On Linux, install the build that the tests use, which is slower but is there already
    #[arg(long)]
    pub as_tested: bool,
}

impl Library {
    pub fn run(&self) -> Result {
        if !cfg!(unix) {
            return Err(
                "this lays libraries out for Unix; `cargo build --release -p kvern-c` builds them".into()
            );
        }
        let (built, needs) = if self.as_tested { build_as_tested()? } else { build()? };
        let (shared, suffix) = (SHARED.0, env::consts::DLL_SUFFIX);

        for (from, to) in [
            (root().join("api/c/include/kvern.h"), "include/kvern.h"),
            (built.join("libkvern_c.a"), "lib/libkvern.a"),
            (built.join(format!("libkvern_c{suffix}")), &format!("lib/{shared}")),
        ] {
            self.install(to, |path| fs::copy(from, path).map(drop))?;
        }
        #[cfg(unix)]
        self.install(&format!("lib/libkvern{suffix}"), |path| std::os::unix::fs::symlink(shared, path))?;
        // Given both libraries, a linker takes the shared one, so the static one has a package of its own.
        for (name, libs) in [
            ("kvern", format!("-L${{libdir}} -lkvern\nLibs.private: {}", needs.trim())),
            ("kvern-static", format!("${{libdir}}/libkvern.a {}", needs.trim())),
        ] {
            self.install(&format!("lib/pkgconfig/{name}.pc"), |path| fs::write(path, package(name, &libs)))?;
        }
        Ok(())
    }

    /// Makes a file aside and renames it, since running programs may have the old one mapped.
    fn install(&self, name: &str, make: impl FnOnce(&Path) -> io::Result<()>) -> Result {
        let path = self.prefix.join(name);
        let aside = path.with_added_extension(format!("{}.partial", std::process::id()));
        let made = fs::create_dir_all(path.with_file_name("")).and_then(|()| make(&aside));
        made.and_then(|()| fs::rename(&aside, &path)).map_err(|error| {
            drop(fs::remove_file(aside));
            format!("cannot install {}: {error}", path.display()).into()
        })
    }
}

/// The folder of the libraries, and the flags for what the static one needs.
fn build() -> Result<(PathBuf, String)> {
    let (built, (shared, name_flag)) = (target()?.join("release"), SHARED);
    let needs = built.join("libkvern_c.needs");
    run(Command::new("cargo")
        .args(["rustc", "--release", "--package", "kvern-c", "--lib", "--"])
        .arg(format!("-Clink-arg=-Wl,{name_flag}{shared}"))
        .arg(format!("--print=native-static-libs={}", needs.display()))
        .current_dir(xtask()))?;
    Ok((built, fs::read_to_string(needs)?))
}

fn build_as_tested() -> Result<(PathBuf, String)> {
    // An example brings in the tests' features, so that nothing is built again.
    run(Command::new("cargo")
        .args(["build", "--workspace", "--lib", "--example", "sampled"])
        .current_dir(xtask()))?;
    Ok((target()?.join("debug"), "-lgcc_s -lpthread -lm -ldl".into()))
}

/// A pkg-config file. Its paths are relative to itself, so the prefix can move.
fn package(name: &str, libs: &str) -> String {
    format!(
        "prefix=${{pcfiledir}}/../..\n\
         libdir=${{prefix}}/lib\n\
         includedir=${{prefix}}/include\n\n\
         Name: {name}\n\
         Description: Tensors, compute graphs, training and language models\n\
         Version: {}\n\
         Cflags: -I${{includedir}}\n\
         Libs: {libs}\n",
        env!("CARGO_PKG_VERSION")
    )
}
