//! `kvern serve`: answers HTTP requests.

mod many;
mod network;
mod presets;

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;
use kvern_server::Host;

use super::one_model::OneModel;
use crate::flags::values::{Limit, count, limit};
use crate::flags::{DiskFlags, ProfileFlag, ServedFlags, Surroundings};
use crate::interrupt;
use crate::outcome::{Failure, Result};
use many::ManyFlags;
use network::NetworkFlags;

const EXAMPLES: &str = "Examples:
  kvern serve HuggingFaceTB/SmolLM2-135M-Instruct    # then open http://127.0.0.1:8080
  kvern serve                                        # every model that `kvern list` shows";

/// Serve OpenAI's, Anthropic's, Ollama's and llama.cpp's routes, and a chat page
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_args = ServedFlags::hide_constraints)]
pub struct Serve {
    #[command(flatten)]
    network: NetworkFlags,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten, next_help_heading = "Model")]
    many: ManyFlags,
    #[command(flatten, next_help_heading = "Capacity")]
    disk: DiskFlags,
    #[command(flatten, next_help_heading = "Computing")]
    profile: ProfileFlag,
}

/// What a preset can set for each model.
#[derive(Args)]
struct Settings {
    #[command(flatten)]
    served: ServedFlags,
    /// Answers that may wait; more get 429
    #[arg(long, value_name = "N", value_parser = count, default_value_t = 256, hide = true)]
    max_queue: usize,
    /// Unload a model that has been idle for so long; -1 is never [default: 300, or -1 with one model]
    #[arg(long, value_name = "SECONDS", value_parser = limit, hide = true)]
    sleep_idle_seconds: Option<Limit>,
}

impl Settings {
    /// `common`, with what these set.
    fn surroundings(&self, common: &Surroundings) -> Surroundings {
        let given = |Limit(seconds): Limit| seconds.map(|seconds| Duration::from_secs(seconds as u64));
        let keep_alive = self.sleep_idle_seconds.map_or(common.keep_alive, given);
        Surroundings { queue: self.max_queue, keep_alive, ..common.clone() }
    }
}

impl Serve {
    pub fn run(self, words: &[OsString]) -> Result {
        kvern_server::limit_arenas();
        let Self { network, settings, many, disk, profile } = self;
        profile.around(|profile| {
            disk.around(|disk| {
                settings.served.check()?;
                let common = Surroundings { disk, profile, ..Surroundings::default() };
                let (host, early) = if settings.served.model.names_any() {
                    many.refuse()?;
                    (host_one(&network, settings, &common)?, Vec::new())
                } else {
                    many.host(&network, settings, common, words)?
                };
                let signals = host.catch_signals()?;
                interrupt::hand_over();
                host.serve(early, signals);
                Ok(())
            })
        })
    }
}

fn host_one(network: &NetworkFlags, settings: Settings, common: &Surroundings) -> Result<Host> {
    let (backend, surroundings) = (settings.served.compute.backend()?, settings.surroundings(common));
    let server = network.listen()?;
    let (catalog, opened) = OneModel::open(settings.served, backend, surroundings)?;
    let first = (catalog.model.clone(), opened);
    server.host(catalog.hosting(), Some(first)).map_err(Failure::Failed)
}
