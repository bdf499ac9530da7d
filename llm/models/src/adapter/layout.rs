//! Between a module of transformers and a matrix of GGUF: their names, and the order of their rows and columns.
//!
//! An import table knows both. What it does to a matrix is learnt by giving it one that holds its own indices.

use kvern_quant::DType;
use kvern_store::file_names::CONFIG;
use serde_json::json;

use super::LowRank;
use crate::error::{Fault, invalid};
use crate::import::{Change, Json, renamed, unwrapped};
use crate::tensor::LazyTensor;
use crate::{Model, architectures, layer_of};

/// That is the largest Gemma 3 that reads only text.
const GEMMA_3_1B_WIDTH: usize = 1152;

pub(super) struct Layout {
    /// The matrix's name in GGUF, without `.weight`.
    pub name: String,
    change: Change,
}

impl Layout {
    pub fn of(module: &str, model: &Model) -> Result<Self, Fault> {
        let (weight, architecture) = (format!("{}.weight", unwrapped(module)), model.config().architecture);
        let found = renamed(architectures::find(architecture)?.import.tensors, &weight);
        match found.as_deref() {
            Some([(name, change)]) => {
                Ok(Self { name: name.trim_end_matches(".weight").into(), change: *change })
            }
            Some(_) => invalid!(
                "the adapter changes {module}, which is several matrices in GGUF, and kvern cannot apply that"
            ),
            None => invalid!(
                "the adapter changes {}, which is no matrix of a {architecture} model's text layers",
                module.escape_debug()
            ),
        }
    }

    pub fn to_gguf(&self, change: LowRank, model: &Model) -> Result<LowRank, Fault> {
        let [rows, columns] = self.orders(&change, model)?;
        Ok(reordered(change, &rows, &columns))
    }

    pub fn to_transformers(&self, change: LowRank, model: &Model) -> Result<LowRank, Fault> {
        let [rows, columns] = self.orders(&change, model)?.map(|order| {
            let mut inverse = vec![0; order.len()];
            order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
            inverse
        });
        Ok(reordered(change, &rows, &columns))
    }

    /// For each row of the matrix in GGUF, and each column, which that is in transformers. No table moves both.
    fn orders(&self, change: &LowRank, model: &Model) -> Result<[Vec<usize>; 2], Fault> {
        let (outputs, inputs) = (change.b.len() / change.rank, change.a.len() / change.rank);
        let config = sizes(model);
        let (rows, columns) = (self.order([outputs, 1], &config), self.order([1, inputs], &config));
        if rows.is_none() && columns.is_none() {
            return invalid!("GGUF rearranges {} in a way that kvern cannot apply to an adapter", self.name);
        }
        let unchanged = |len: usize| Vec::from_iter(0..len);
        Ok([rows.unwrap_or_else(|| unchanged(outputs)), columns.unwrap_or_else(|| unchanged(inputs))])
    }

    fn order(&self, shape: [usize; 2], config: &Json) -> Option<Vec<usize>> {
        let indices = Vec::from_iter((0..shape[0] * shape[1]).map(|index| index as f32));
        let changed =
            (self.change)(LazyTensor::vector(&indices).reshape(&shape).ok()?, config).ok()?.read()?;
        let order = DType::F32.decode_to_vec(&changed.data);
        let mut sorted = order.clone();
        sorted.sort_by(f32::total_cmp);
        (sorted == indices).then(|| order.iter().map(|&index| index as usize).collect())
    }
}

/// The module that a matrix is in transformers, given the model's [`text_module`].
pub(super) fn module_of(name: &str, text: &str, model: &Model) -> Result<String, Fault> {
    let layer = layer_of(name).unwrap_or(0).to_string();
    let rows = architectures::find(model.config().architecture)?.import.tensors.iter().copied().flatten();
    let modules = rows.map(|(module, ..)| module.trim_end_matches(".weight").replace('#', &layer));
    let mut modules =
        modules.filter(|module| Layout::of(module, model).is_ok_and(|layout| layout.name == name));
    match modules.next() {
        Some(module) if module == "lm_head" => Ok(module),
        // GPT-2 has names of its own.
        Some(module) if module.starts_with("h.") => Ok(format!("transformer.{module}")),
        Some(module) => Ok(format!("{text}.{module}")),
        None => invalid!("transformers has no module for {name}, so the adapter can only be a .gguf file"),
    }
}

/// The module that holds the text layers, which lies deeper in a model that also sees.
pub(super) fn text_module(model: &Model) -> Result<&'static str, Fault> {
    const ALONE: &str = "model";
    const WRAPPED: &str = "model.language_model";
    if model.path().is_dir()
        && let Some(config) = Json::read(model.path(), CONFIG)?
    {
        return Ok(match config.get::<String>("model_type")?.as_deref() {
            Some("idefics3" | "smolvlm") => "model.text_model",
            _ if config.object("text_config")?.is_some() => WRAPPED,
            _ => ALONE,
        });
    }
    // A GGUF file does not say, so this goes by how each family is published.
    Ok(match model.config().architecture {
        "gemma3" if model.config().width > GEMMA_3_1B_WIDTH => WRAPPED,
        "gemma4" | "mistral3" | "muse-glimmer" | "qwen3vl" => WRAPPED,
        _ => ALONE,
    })
}

/// What import tables ask `config.json` about the order of rows.
fn sizes(model: &Model) -> Json {
    let (config, metadata) = (model.config(), model.metadata());
    let count = |key: &str| metadata.get::<usize>(&format!("{}.{key}", config.architecture)).ok().flatten();
    let value_heads = count("ssm.time_step_rank");
    let value_dim = count("ssm.inner_size").zip(value_heads).and_then(|(all, heads)| all.checked_div(heads));
    Json::of(json!({
        "hidden_size": config.width,
        "num_attention_heads": count("attention.head_count"),
        "head_dim": count("attention.key_length"),
        "linear_num_key_heads": count("ssm.group_count"),
        "linear_num_value_heads": value_heads,
        "linear_value_head_dim": value_dim,
    }))
}

fn reordered(change: LowRank, rows: &[usize], columns: &[usize]) -> LowRank {
    let a =
        change.a.chunks(columns.len()).flat_map(|row| columns.iter().map(|&column| row[column])).collect();
    let b = rows.iter().flat_map(|row| &change.b[row * change.rank..][..change.rank]).copied().collect();
    LowRank { a, b, ..change }
}
