//! The flags of speculative decoding.

use std::path::PathBuf;

use clap::Args;
use kvern_base::log;
use kvern_models::RopeOverrides;
use kvern_runtime::{Builder, Options};

use super::ModelFlags;
use crate::outcome::{Failure, Result};

#[derive(Args)]
#[command(next_help_heading = "Speculative decoding")]
pub struct SpeculativeFlags {
    /// ngram, draft-mtp or none; by default both, ngram only on the CPU
    #[arg(long, value_name = "TYPE", value_parser = source, value_delimiter = ',')]
    spec_type: Vec<Source>,
    #[arg(long, hide = true)]
    spec_default: bool,
    /// A smaller model, an MTP head or an assistant, to draft [-md]
    #[arg(long, value_name = "MODEL")]
    #[arg(aliases = ["md", "spec-draft-model", "hfd", "hfrd", "hf-repo-draft", "spec-draft-hf"])]
    model_draft: Option<PathBuf>,
    /// The most drafted tokens in a step
    #[arg(long, aliases = ["draft", "draft-n", "spec-draft-n-max"], value_name = "N")]
    #[arg(default_value_t = Builder::DRAFTS as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(..=Options::MAX_DRAFTS as i64), hide = true)]
    draft_max: u16,
}

#[derive(Clone, PartialEq)]
enum Source {
    None,
    Ngrams,
    Model,
    Mtp,
    /// One of llama.cpp's that need another kind of trained head.
    Lacking(String),
}

/// Takes llama.cpp's names too, whose kinds of n-gram search are all one here.
fn source(name: &str) -> std::result::Result<Source, &'static str> {
    match name {
        "none" => Ok(Source::None),
        "draft" | "draft-simple" => Ok(Source::Model),
        "mtp" | "draft-mtp" => Ok(Source::Mtp),
        _ if name == "ngram" || name.starts_with("ngram-") => Ok(Source::Ngrams),
        _ if name.starts_with("draft-") => Ok(Source::Lacking(name.into())),
        _ => Err("the types are draft-mtp, ngram, draft and none"),
    }
}

impl SpeculativeFlags {
    /// Opens any draft model, and gives `builder` the sources of drafts.
    pub fn apply(&self, builder: &mut Builder, finder: &ModelFlags) -> Result {
        for source in &self.spec_type {
            match source {
                Source::Lacking(name) => log::warn!("ignoring --spec-type {name}, which kvern lacks"),
                Source::Model if self.model_draft.is_none() => {
                    return Err(Failure::Usage(
                        "--spec-type draft needs a draft model, given with -md".into(),
                    ));
                }
                Source::Mtp if self.model_draft.is_none() && !builder.model().has_draft_head() => {
                    log::warn!("the model has no MTP head; -md gives one that is in a file of its own");
                }
                _ => {}
            }
        }
        let draft = self.model_draft.clone().map(|name| finder.open_other(name, &RopeOverrides::default()));
        builder.draft_model = draft.transpose()?;
        let is_chosen = self.spec_default || !self.spec_type.is_empty();
        builder.draft_ngrams =
            is_chosen.then(|| self.spec_default || self.spec_type.contains(&Source::Ngrams));
        builder.draft_mtp = self.spec_type.is_empty() || self.spec_type.contains(&Source::Mtp);
        builder.max_drafts = self.draft_max.into();
        Ok(())
    }
}
