//! The archive of a release.

mod licences;

use std::fs;
use std::process::Command;

use clap::Args;

use crate::Result;
use crate::library::Library;
use crate::workspace::{Binary, host, output, root, run, target};

/// Each shell, and where it looks under a prefix.
const COMPLETIONS: [[&str; 2]; 3] = [
    ["bash", "share/bash-completion/completions/kvern"],
    ["zsh", "share/zsh/site-functions/_kvern"],
    ["fish", "share/fish/vendor_completions.d/kvern.fish"],
];

/// Build an archive of the binary, the C library and its header, shell completions, the manual and the licences
///
/// It is laid out as a prefix such as /usr/local is, and its path is printed. Needs Unix and tar.
#[derive(Args)]
pub struct Dist {
    #[command(flatten)]
    binary: Binary,
}

impl Dist {
    pub fn run(&self) -> Result {
        let (folder, host) = (target()?.join("dist"), host()?);
        let name = format!("kvern-{}-{host}", env!("CARGO_PKG_VERSION"));
        let prefix = folder.join(&name);
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        let place = |path: &str| {
            let path = prefix.join(path);
            fs::create_dir_all(path.with_file_name("")).map(|()| path)
        };

        let kvern = self.binary.build()?;
        fs::copy(&kvern, place("bin/kvern")?)?;
        Library { prefix: prefix.clone(), as_tested: false }.run()?;
        for [shell, path] in COMPLETIONS {
            fs::write(place(path)?, output(Command::new(&kvern).args(["completions", shell]))?)?;
        }
        let mut documents = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE-MIT", "LICENSE-APACHE"]
            .map(String::from)
            .to_vec();
        for page in fs::read_dir(root().join("docs"))? {
            documents.push(format!("docs/{}", page?.file_name().display()));
        }
        for document in documents {
            fs::copy(root().join(&document), place(&format!("share/doc/kvern/{document}"))?)?;
        }
        fs::write(place("share/doc/kvern/LICENSE-THIRD-PARTY")?, licences::of_dependencies(&host)?)?;

        let archive = folder.join(format!("{name}.tar.gz"));
        run(Command::new("tar").arg("-czf").arg(&archive).arg("-C").arg(folder).arg(name))?;
        println!("{}", archive.display());
        Ok(())
    }
}
