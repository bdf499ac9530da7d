//! `kvern list`, `pull` and `rm`: the models that are on this machine.

use clap::Args;
use indicatif::HumanBytes;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use kvern_base::log;
use kvern_models::Runnable;
use kvern_store::{Hub, Origin, StoredModel};

use crate::flags::download_bars;
use crate::outcome::{Result, harmless, print};
use crate::table::markdown;

/// List the downloaded models, and those in Ollama's store
#[derive(Args)]
#[command(after_help = "Example:\n  kvern list")]
pub struct List;

/// Download models from the Hugging Face hub, or bring them up to date
#[derive(Args)]
#[command(after_help = "Example:\n  kvern pull HuggingFaceTB/SmolLM2-135M-Instruct")]
pub struct Pull {
    /// A hub name: owner/name[:TAG]
    #[arg(value_name = "MODEL", required = true)]
    names: Vec<String>,
}

/// Delete downloaded models
#[derive(Args)]
#[command(after_help = "Example:\n  kvern rm HuggingFaceTB/SmolLM2-135M-Instruct")]
pub struct Remove {
    /// A name that `kvern list` shows
    #[arg(value_name = "MODEL", required = true)]
    names: Vec<String>,
}

impl List {
    pub fn run(&self) -> Result {
        let row = |model: StoredModel| {
            let modified =
                Timestamp::try_from(model.modified).unwrap_or_default().to_zoned_datetime(TimeZone::system());
            let place = if model.origin == Origin::Ollama { "Ollama" } else { "hub" };
            [
                harmless(&model.name),
                HumanBytes(model.bytes).to_string(),
                modified.date().to_string(),
                place.into(),
            ]
        };
        let rows = Vec::from_iter(Hub::from_env().list().into_iter().map(row));
        if rows.is_empty() {
            log::info!("There is no model yet. kvern pull downloads one.");
            return Ok(());
        }
        print(&markdown(&["model", "size", "modified", "from"], &rows))
    }
}

impl Pull {
    pub fn run(&self) -> Result {
        let hub = Hub::from_env();
        for name in &self.names {
            let model = hub.pull(name, &Runnable, &mut download_bars())?;
            print(&format!("{}: {}\n", harmless(&model.name), HumanBytes(model.bytes)))?;
        }
        Ok(())
    }
}

impl Remove {
    pub fn run(&self) -> Result {
        let hub = Hub::from_env();
        self.names
            .iter()
            .try_for_each(|name| print(&format!("deleted {}\n", harmless(&hub.remove(name)?.name))))
    }
}
