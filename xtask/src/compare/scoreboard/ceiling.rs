//! The rate that a model would reach if it did nothing but read its weights, or nothing but multiply them.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;

use crate::Result;
use crate::compare::report::Side;
use crate::workspace::output;

/// What a token takes, from `kvern inspect --json`.
#[derive(Deserialize)]
pub struct Work {
    metadata: BTreeMap<String, serde_json::Value>,
    tensors: Vec<Tensor>,
    memory: Memory,
}

#[derive(Deserialize)]
struct Tensor {
    name: String,
    #[serde(rename = "type")]
    dtype: String,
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

    /// Tokens a second over all `sequences`, at the best that `machine` showed in any round. A prompt at depth has none,
    /// being mostly attention in floats.
    pub fn ceiling(
        &self,
        machine: &Side<String>,
        is_prompt: bool,
        depth: u32,
        sequences: u32,
    ) -> Result<Option<f64>> {
        let best =
            |name: &str| machine.rates(&name.into()).map(|rates| rates.into_iter().fold(0.0, f64::max) * 1e9);
        let [int8, float] = [best("int8 products, G a second")?, best("f32 products, G a second")?];
        let seconds = |tensor: &Tensor| {
            let is_float = ["F32", "F16", "BF16", "F8_E4M3"].contains(&&*tensor.dtype);
            tensor.shape.iter().product::<f64>() * self.share_used(tensor)
                / if is_float { float } else { int8 }
        };
        if is_prompt {
            // Most of the last layer runs only for the last token.
            let last = self.tensors.iter().filter_map(Tensor::layer).max();
            let layers =
                self.tensors.iter().filter(|tensor| tensor.layer().is_some() && tensor.layer() != last);
            return Ok((depth == 0).then(|| layers.map(seconds).sum::<f64>().recip()));
        }
        let has_head = self.tensors.iter().any(|tensor| tensor.name == "output.weight");
        let read = self.tensors.iter().filter(|tensor| !has_head || tensor.name != "token_embd.weight");
        let weights: f64 = read.clone().map(|tensor| tensor.bytes * self.share_used(tensor)).sum();
        let bytes = weights / f64::from(sequences) + f64::from(depth) * self.memory.kv_per_token;
        Ok(Some(f64::max(bytes / best("memory, GB a second")?, read.map(seconds).sum()).recip()))
    }

    /// A token reads only some of the experts.
    fn share_used(&self, tensor: &Tensor) -> f64 {
        let used = self.metadata.iter().find(|(key, _)| key.ends_with(".expert_used_count"));
        match (used.and_then(|(_, count)| count.as_f64()), &tensor.shape[..]) {
            (Some(used), [experts, _, _]) if tensor.name.contains("_exps.") => used / experts,
            _ => 1.0,
        }
    }
}

impl Tensor {
    fn layer(&self) -> Option<u32> {
        self.name.strip_prefix("blk.")?.split('.').next()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_ceiling_counts_the_experts_used_and_each_type_at_its_own_peak() {
        let tensor = |name: &str, dtype: &str, shape: &[u32]| json!({"name": name, "type": dtype, "shape": shape, "bytes": 4e6});
        let tensors = [
            tensor("blk.0.ffn_up_exps.weight", "Q4_K", &[8, 1000, 1000]),
            tensor("blk.0.attn_q.weight", "BF16", &[1000, 1000]),
            tensor("blk.1.attn_q.weight", "Q4_K", &[1000, 1000]),
        ];
        let work = json!({"metadata": {"a.expert_used_count": 2}, "tensors": tensors, "memory": {"kv_per_token": 0}});
        let work = Work::deserialize(work).unwrap();
        let peaks = [("int8 products, G", 2.0), ("f32 products, G", 1.0), ("memory, GB", 0.9)];
        let rounds = vec![peaks.map(|(name, rate)| (format!("{name} a second"), rate)).into()];
        let machine = Side { name: String::new(), rounds };
        let ceiling =
            |is_prompt, sequences| work.ceiling(&machine, is_prompt, 0, sequences).unwrap().unwrap().round();
        assert_eq!(
            [ceiling(true, 1), ceiling(false, 1), ceiling(false, 2), ceiling(false, 8)],
            [500.0, 100.0, 200.0, 400.0]
        );
    }
}
