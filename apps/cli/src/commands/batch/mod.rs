//! `kvern batch`: answers a file of requests in OpenAI's batch format.

mod requests;
mod results;

use std::path::PathBuf;

use clap::Args;
use kvern_base::log;

use super::one_model::OneModel;
use crate::flags::{DiskFlags, ServedFlags, Surroundings};
use crate::outcome::{Failure, Result};
use crate::output_files::spare_inputs;
use crate::{input, progress};
use requests::Line;
use results::Results;

const EXAMPLE: &str = "Example:
  kvern batch HuggingFaceTB/SmolLM2-135M-Instruct -f requests.jsonl -o answers.jsonl";

/// Answer a file of requests in OpenAI's batch format, many at once
#[derive(Args)]
#[command(after_help = EXAMPLE, mut_args = ServedFlags::hide_constraints)]
pub struct Batch {
    /// The requests, one JSON object on each line; - is standard input
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    /// Where the results go, if not to standard output; a second run resumes
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    served: ServedFlags,
    #[command(flatten, next_help_heading = "Capacity")]
    disk: DiskFlags,
}

impl Batch {
    pub fn run(self) -> Result {
        let Self { file, output, served, disk } = self;
        let (backend, text) = (served.compute.backend()?, input::read_lines(&file)?);
        output.as_ref().map(|output| spare_inputs(output, [&file])).transpose()?;
        disk.around(|disk| {
            // The file has no other users to turn away.
            let surroundings = Surroundings { disk, queue: usize::MAX / 2, ..Surroundings::default() };
            let (catalog, opened) = OneModel::open(served, backend, surroundings)?;
            let mut lines = requests::read(&text, &catalog.model.name);
            if lines.is_empty() {
                return Err(Failure::Failed(format!("{} holds no requests", file.display())));
            }
            let (total, mut results) = (lines.len(), Results::open(output.as_deref(), &lines)?);
            lines.retain(|line| !results.has(line));
            let earlier = total - lines.len();
            let (sound, broken): (Vec<_>, Vec<_>) = lines.iter().partition(|line| line.fault.is_none());
            broken.into_iter().try_for_each(|line| results.refuse(line))?;
            if !sound.is_empty() {
                // With as many waiting as running, no step lacks work.
                let (model, at_once) = (catalog.model.clone(), 2 * opened.card.description.sequences);
                let batch = kvern_server::Batch::new(catalog.hosting(), &model, opened)?;
                let bar = progress::counting("Answering", sound.len(), "requests");
                let requests = sound.into_iter().map(|line| (line, line.route, line.body()));
                batch.run(requests, at_once, |line: &Line, status, reply| {
                    bar.inc(1);
                    progress::make_room(|| results.add(line, status, reply))
                })?;
            }
            report(total, earlier, results.failures);
            Ok(())
        })
    }
}

fn report(total: usize, earlier: usize, failures: usize) {
    let resumed = if earlier > 0 { format!(", {earlier} of them in an earlier run") } else { String::new() };
    log::info!("{} of {total} requests are answered{resumed}", total - failures);
    if failures > 0 {
        log::warn!("{failures} failed, and their lines say why");
    }
}
