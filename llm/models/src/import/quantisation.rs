//! How `config.json` says that the weights are quantised. kvern reads MXFP4 and FP8, and refuses the rest by name.

use serde_json::{Map, Value};

use super::json::Json;
use crate::error::{Fault, unsupported};

pub(crate) const QUANTISATION: &str = "quantization_config";
/// Where older releases of MLX put it.
const MLX: &str = "quantization";

/// What the tensors themselves do not tell.
#[derive(Clone, Copy, Default)]
pub(crate) struct Quantisation {
    /// The rows and the columns of FP8 that share a scale, if it is scaled in blocks.
    pub block: Option<[usize; 2]>,
}

impl Quantisation {
    pub fn read(config: &Json) -> Result<Self, Fault> {
        let mut block = None;
        for key in [MLX, QUANTISATION] {
            let Some(settings) = config.object(key)? else { continue };
            block = match settings.get::<String>("quant_method")?.as_deref() {
                Some("mxfp4") => None,
                Some("fp8") => fine_grained(&settings)?,
                Some("compressed-tensors") => compressed_tensors(&settings)?,
                Some("modelopt") => model_optimizer(&settings)?,
                Some(method) => return unsupported!("the {method:?} quantisation in config.json's {key}"),
                None => return unsupported!("the quantisation in config.json's {key}"),
            };
        }
        Ok(Self { block })
    }
}

/// transformers' own, which began as DeepSeek's.
fn fine_grained(settings: &Json) -> Result<Option<[usize; 2]>, Fault> {
    expect(settings, "fmt", &["e4m3", "float8_e4m3fn"])?;
    expect(settings, "expert_dtype", &["fp8"])?;
    settings.get("weight_block_size")
}

/// NVIDIA's. Its blocks follow from the shapes of their scales.
fn model_optimizer(settings: &Json) -> Result<Option<[usize; 2]>, Fault> {
    expect(settings, "quant_algo", &["FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO"])?;
    Ok(None)
}

fn compressed_tensors(settings: &Json) -> Result<Option<[usize; 2]>, Fault> {
    expect(settings, "format", &["float-quantized", "naive-quantized"])?;
    if settings.object("transform_config")?.is_some() {
        return unsupported!("weights that were rotated (transform_config in config.json's {QUANTISATION})");
    }
    let Some(groups) = settings.object("config_groups")? else { return Ok(None) };
    let mut block = None;
    for name in settings.require::<Map<String, Value>>("config_groups")?.keys() {
        let Some(group) = groups.object(name)? else { continue };
        let Some(weights) = group.object("weights")? else { continue };
        expect(&weights, "type", &["float"])?;
        block = weights.get("block_structure")?.or(block);
    }
    Ok(block)
}

/// Refuses a setting that has none of these values, unless it is absent.
fn expect(settings: &Json, key: &str, known: &[&str]) -> Result<(), Fault> {
    match settings.get::<String>(key)? {
        Some(other) if !known.contains(&&*other) => {
            unsupported!("the {other:?} quantisation ({key} in config.json's {QUANTISATION})")
        }
        _ => Ok(()),
    }
}
