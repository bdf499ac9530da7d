//! What sentence-transformers adds to a folder: the modules that follow the model, and its prompts.

use std::collections::BTreeMap;
use std::path::Path;

use kvern_files::Safetensors;
use kvern_store::Snapshot;
use kvern_store::file_names::{DENSE, MODULES, POOLING, PROMPTS};

use super::importer::Importer;
use super::json::{Json, read_text};
use crate::blocks::encoder::Dense;
use crate::config::Pooling;
use crate::error::{Fault, invalid, unsupported};
use crate::prompts::{DEFAULT_PROMPT, POOLS_PROMPT, PROMPT};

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
    /// Writes how the model pools and what follows, unless its head has settled that.
    pub fn pooling(&mut self) -> Result<(), Fault> {
        let Some(text) = read_text(self.folder, MODULES)?.filter(|_| !self.has("pooling_type")) else {
            return Ok(());
        };
        let modules: Vec<serde_json::Value> = serde_json::from_str(&text)
            .map_err(|error| Fault::Invalid(format!("{MODULES} is not a valid JSON list: {error}")))?;
        let (mut dense, mut previous) = (Dense::NAMES.into_iter().zip(DENSE), "");
        for module in &modules {
            let kind = module["type"].as_str().and_then(|name| name.rsplit('.').next()).unwrap_or_default();
            match (kind, std::mem::replace(&mut previous, kind)) {
                ("Transformer" | "Normalize", _) => {}
                ("Pooling", _) => self.pooling_module()?,
                ("Dense", "Pooling" | "Dense") => match dense.next() {
                    Some((name, files)) => self.dense_module(name, files)?,
                    None => return unsupported!("more than {} dense modules in {MODULES}", DENSE.len()),
                },
                (_, previous) => return unsupported!("the module {kind:?} after {previous:?} in {MODULES}"),
            }
        }
        self.prompts()
    }

    fn module_settings(&self, file: &str) -> Result<Json, Fault> {
        let missing =
            || Fault::Invalid(format!("the folder has no {file}, though {MODULES} lists that module"));
        Json::read(self.folder, file)?.ok_or_else(missing)
    }

    fn dense_module(&mut self, name: &str, [settings, weights]: [&str; 2]) -> Result<(), Fault> {
        let config = self.module_settings(settings)?;
        self.set(&format!("{name}_feat_in"), config.require::<u32>("in_features")?);
        self.set(&format!("{name}_feat_out"), config.require::<u32>("out_features")?);
        match config
            .get::<String>("activation_function")?
            .as_deref()
            .and_then(|class| class.rsplit('.').next())
        {
            Some("Identity") => {}
            None | Some("Tanh") => self.set(&format!("{name}_activation"), "tanh"),
            Some(other) => return unsupported!("the activation {other:?} in {settings}"),
        }
        if config.get("use_residual")? == Some(true) {
            return unsupported!("use_residual in {settings}");
        }
        for tensor in Safetensors::open(self.folder.join(weights))?.tensors() {
            let parameter = tensor.name.strip_prefix("linear.").unwrap_or(&tensor.name);
            self.weights.insert(&format!("{name}.{parameter}"), tensor.clone().into());
        }
        Ok(())
    }

    fn prompts(&mut self) -> Result<(), Fault> {
        let Some(config) = Json::read(self.folder, PROMPTS)? else { return Ok(()) };
        let prompts: BTreeMap<String, Option<String>> = config.get("prompts")?.unwrap_or_default();
        if let Some(name) = config.get::<String>("default_prompt_name")? {
            if !prompts.contains_key(&name) {
                return invalid!(
                    "{PROMPTS}: default_prompt_name is {name:?}, which is not among its prompts"
                );
            }
            self.metadata.insert(DEFAULT_PROMPT, name);
        }
        for (name, text) in prompts {
            self.metadata.insert(format!("{PROMPT}{name}"), text.unwrap_or_default());
        }
        Ok(())
    }

    fn pooling_module(&mut self) -> Result<(), Fault> {
        let config = self.module_settings(POOLING)?;
        if config.get("include_prompt")? == Some(false) {
            self.metadata.insert(POOLS_PROMPT, false);
        }
        let named: Option<String> = config.get("pooling_mode")?;
        let mut chosen = Vec::new();
        for (name, flag, pooling) in MODES {
            if named.as_deref() == Some(name) || config.get(flag)? == Some(true) {
                chosen.push((name, pooling));
            }
        }
        match *chosen {
            [(_, Some(pooling))] => {
                self.set("pooling_type", pooling as u32);
                Ok(())
            }
            _ => unsupported!(
                "the pooling {:?} in {POOLING}",
                chosen.iter().map(|mode| mode.0).collect::<Vec<_>>()
            ),
        }
    }
}
