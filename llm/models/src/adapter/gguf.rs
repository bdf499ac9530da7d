//! Adapters in llama.cpp's format.

use std::path::Path;

use kvern_files::{Gguf, Metadata, save_gguf};

use super::{Adapter, LowRank, Matrix, find, pairs};
use crate::Model;
use crate::error::{Fault, invalid};
use crate::files::stamps_of;

const ENDINGS: [&str; 2] = [".weight.lora_a", ".weight.lora_b"];
const ALPHA: &str = "adapter.lora.alpha";

pub(super) fn read(path: &Path, model: &Model, matrices: &[Matrix]) -> Result<Adapter, Fault> {
    let file = Gguf::open(path)?;
    let (metadata, ours) = (file.metadata(), model.config().architecture);
    if metadata.get("general.type")? != Some("adapter") || metadata.get("adapter.type")? != Some("lora") {
        return invalid!("this is no LoRA adapter");
    }
    let architecture: &str = metadata.require("general.architecture")?;
    if architecture != ours {
        return invalid!(
            "the adapter is for another model: a {}, and this is a {ours}",
            architecture.escape_debug()
        );
    }
    if metadata.value("adapter.alora.invocation_tokens").is_some() {
        return invalid!(
            "the adapter is an activated LoRA (adapter.alora.invocation_tokens), which kvern cannot apply"
        );
    }
    let alpha: f32 = metadata.get(ALPHA)?.unwrap_or(0.0);
    let mut adapter = Adapter { stamps: stamps_of(file.tensors()), ..Adapter::default() };
    for (name, pair) in pairs(&Vec::from_iter(file.tensors()), ENDINGS)? {
        let scale = |rank| if alpha == 0.0 { 1.0 } else { alpha / rank as f32 };
        adapter.changes.insert(name.into(), LowRank::read(find(matrices, name, model)?, pair, scale)?);
    }
    Ok(adapter)
}

pub(super) fn write(adapter: &Adapter, path: &Path, model: &Model, base: &str) -> Result<(), Fault> {
    let (mut metadata, (_, alpha)) = (Metadata::default(), adapter.rank_and_alpha());
    metadata.insert("general.architecture", model.config().architecture);
    metadata.insert("general.type", "adapter");
    metadata.insert("general.base_model.count", 1_u32);
    metadata.insert("general.base_model.0.name", base);
    metadata.insert("adapter.type", "lora");
    metadata.insert(ALPHA, alpha);
    let names = Vec::from_iter(
        adapter.changes.keys().flat_map(|name| ENDINGS.map(|ending| format!("{name}{ending}"))),
    );
    let tensors = adapter.changes.values().flat_map(|change| change.tensors(alpha));
    Ok(save_gguf(path, &metadata, &Vec::from_iter(names.iter().map(String::as_str).zip(tensors)))?)
}
