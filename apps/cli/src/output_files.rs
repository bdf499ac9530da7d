//! What the commands that make files share.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::HumanBytes;
use itertools::Itertools;
use kvern_files::ShardName;
use kvern_tools::{Planned, Rewrite};

use crate::flags::ThreadsFlag;
use crate::outcome::{Failure, Result, print};
use crate::{interrupt, progress};

#[derive(Args, Clone)]
pub struct WriteFlags {
    #[command(flatten)]
    pub threads: ThreadsFlag,
    /// Show each tensor's type and the size, and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl WriteFlags {
    /// Writes the file behind a progress bar, and prints what it holds.
    pub fn write(&self, rewrite: &Rewrite, out: &Path) -> Result {
        let tensors = rewrite.tensors();
        let total = tensors.iter().map(Planned::bytes).sum::<usize>() as u64;
        if self.dry_run {
            for Planned { name, shape, dtype, .. } in tensors {
                print(&format!("{:36} {dtype:7} {shape:?}\n", name.escape_debug().to_string()))?;
            }
        } else {
            // Stopping in good order removes the unfinished file.
            interrupt::defer()?;
            interrupt::defer_termination()?;
            let bar = progress::bytes(&out.display().to_string(), 0, total);
            rewrite.write(out, self.threads.options().thread_count(), |bytes| {
                bar.inc(bytes as u64);
                if interrupt::is_pending() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
        }
        let counts = tensors.iter().map(|tensor| tensor.dtype).sorted().dedup_with_count();
        let counts = counts.map(|(count, dtype)| format!("{count} {dtype}")).join(", ");
        print(&format!("{}: {} of tensors: {counts}\n", out.display(), HumanBytes(total)))
    }
}

/// What to call a model that has no name of its own.
pub fn model_name(input: &Path) -> String {
    let named = if input.is_dir() { input.canonicalize().ok() } else { None };
    let name = named.as_deref().unwrap_or(input).file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".gguf").into()
}

/// Whether the folder that `out` would be in is missing.
pub fn lacks_folder(out: &Path) -> bool {
    out.parent().is_some_and(|folder| folder != Path::new("") && !folder.is_dir())
}

/// Refuses an output that is one of `inputs`, another shard of one, or part of a folder's model.
pub fn spare_inputs<'a>(out: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result {
    let Ok(target) = out.canonicalize() else { return Ok(()) };
    let mut parts = inputs.into_iter().flat_map(|input| parts(input));
    if parts.any(|part| part.canonicalize().is_ok_and(|part| part == target)) {
        return Err(Failure::Usage(format!("{} is an input: name another file to write", out.display())));
    }
    Ok(())
}

fn parts(input: &Path) -> Vec<PathBuf> {
    if let Ok(entries) = fs::read_dir(input) {
        let paths = entries.flatten().map(|entry| entry.path());
        return paths.filter(|path| path.extension().is_none_or(|ending| ending != "gguf")).collect();
    }
    match input.file_name().and_then(|name| ShardName::parse(name.to_str()?)) {
        Some(shard) => shard.set().map(|name| input.with_file_name(name)).collect(),
        None => vec![input.to_owned()],
    }
}
