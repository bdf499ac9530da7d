//! The rate that a model would reach if it did nothing but read its weights, or nothing but multiply them.

use std::path::Path;
use std::process::Command;

use serde::Deserialize;

use crate::Result;
use crate::compare::report::Side;
use crate::workspace::output;

/// What a token takes, from `kvern inspect --json`.
#[derive(Deserialize)]
pub struct Work {
    tensors: Vec<Tensor>,
    memory: Memory,
}

#[derive(Deserialize)]
struct Tensor {
    name: String,
    shape: Vec<f64>,
    bytes: f64,
}

#[derive(Deserialize)]
struct Memory {
    kv_per_token: f64,
}

impl Work {
    pub fn of(binary: &Path, model: &Path) -> Result<Self> {
        Ok(serde_json::from_str(&output(Command::new(binary).args(["inspect", "--json"]).arg(model))?)?)
    }

    /// Tokens a second for a dense model, at the best that `machine` showed in any round. A prompt at depth has none,
    /// being mostly attention in floats.
    pub fn ceiling(&self, machine: &Side<String>, is_prompt: bool, depth: u32) -> Result<Option<f64>> {
        let best =
            |name: &str| machine.rates(&name.into()).map(|rates| rates.into_iter().fold(0.0, f64::max) * 1e9);
        if is_prompt {
            let layers = self.tensors.iter().filter(|tensor| tensor.name.starts_with("blk."));
            let products: f64 = layers.map(|tensor| tensor.shape.iter().product::<f64>()).sum();
            return Ok((depth == 0).then_some(best("int8 products, G a second")? / products));
        }
        let has_head = self.tensors.iter().any(|tensor| tensor.name == "output.weight");
        let read = self.tensors.iter().filter(|tensor| !has_head || tensor.name != "token_embd.weight");
        let bytes =
            read.map(|tensor| tensor.bytes).sum::<f64>() + f64::from(depth) * self.memory.kv_per_token;
        Ok(Some(best("memory, GB a second")? / bytes))
    }
}
