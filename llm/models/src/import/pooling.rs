//! What sentence-transformers adds to a folder: the modules that follow the model.

use std::path::Path;

use kvern_store::Snapshot;
use kvern_store::file_names::{MODULES, POOLING};

use super::importer::Importer;
use super::json::{Json, read_text};
use crate::config::Pooling;
use crate::error::{Fault, invalid, unsupported};

/// Each mode's name in `pooling_mode`, and the flag that older files set in its place.
const MODES: [(&str, &str, Option<Pooling>); 6] = [
    ("mean", "pooling_mode_mean_tokens", Some(Pooling::Mean)),
    ("cls", "pooling_mode_cls_token", Some(Pooling::Cls)),
    ("lasttoken", "pooling_mode_lasttoken", Some(Pooling::Last)),
    ("max", "pooling_mode_max_tokens", None),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", None),
    ("weightedmean", "pooling_mode_weightedmean_tokens", None),
];

/// transformers never fetches [`MODULES`], so its absence from the hub's cache says nothing.
pub(crate) fn check_pooling_is_unsaid(folder: &Path) -> Result<(), Fault> {
    match Snapshot::of(folder).filter(|_| !folder.join(MODULES).exists()) {
        Some(snapshot) if snapshot.repository_has(MODULES) != Some(false) => invalid!(
            "the cache lacks {MODULES}, in which the repository may say how the model pools; run it once by its \
             hub name while online, or give --pooling"
        ),
        _ => Ok(()),
    }
}

impl Importer<'_> {
    /// Writes how the model pools, unless its head has settled that.
    pub fn pooling(&mut self) -> Result<(), Fault> {
        let Some(text) = read_text(self.folder, MODULES)?.filter(|_| !self.has("pooling_type")) else {
            return Ok(());
        };
        let modules: Vec<serde_json::Value> = serde_json::from_str(&text)
            .map_err(|error| Fault::Invalid(format!("{MODULES} is not a valid JSON list: {error}")))?;
        for module in modules {
            match module["type"].as_str().and_then(|name| name.rsplit('.').next()).unwrap_or_default() {
                "Transformer" | "Normalize" => {}
                "Pooling" => self.set("pooling_type", self.pooling_mode()? as u32),
                other => return unsupported!("the module {other:?} in {MODULES}"),
            }
        }
        Ok(())
    }

    fn pooling_mode(&self) -> Result<Pooling, Fault> {
        let Some(config) = Json::read(self.folder, POOLING)? else {
            return invalid!("the folder has no {POOLING}, though {MODULES} lists that module");
        };
        let named: Option<String> = config.get("pooling_mode")?;
        let mut chosen = Vec::new();
        for (name, flag, pooling) in MODES {
            if named.as_deref() == Some(name) || config.get(flag)? == Some(true) {
                chosen.push((name, pooling));
            }
        }
        match *chosen {
            [(_, Some(pooling))] => Ok(pooling),
            _ => unsupported!(
                "the pooling {:?} in {POOLING}",
                chosen.iter().map(|mode| mode.0).collect::<Vec<_>>()
            ),
        }
    }
}
