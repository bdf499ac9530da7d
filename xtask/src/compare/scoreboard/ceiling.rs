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

/// The best that the processor showed in any round, each in a second.
pub struct Peaks {
    int8_products: f64,
    float_products: f64,
    bytes: f64,
}

impl Peaks {
    pub fn of(machine: &Side<String>) -> Result<Self> {
        let best =
            |name: &str| machine.rates(&name.into()).map(|rates| rates.into_iter().fold(0.0, f64::max) * 1e9);
        Ok(Self {
            int8_products: best("int8 products, G a second")?,
            float_products: best("f32 products, G a second")?,
            bytes: best("memory, GB a second")?,
        })
    }
}

impl Work {
    pub fn of(binary: &Path, model: &Path) -> Result<Self> {
        Ok(serde_json::from_str(&output(Command::new(binary).args(["inspect", "--json"]).arg(model))?)?)
    }

    /// Tokens a second in a prompt of this length.
    pub fn prefill_ceiling(&self, peaks: &Peaks, prompt: u32) -> f64 {
        // Most of the last layer runs only for the last token.
        let last = self.tensors.iter().filter_map(Tensor::layer).max();
        let layers = self.tensors.iter().filter(|tensor| tensor.layer().is_some() && tensor.layer() != last);
        let weights: f64 = layers.map(|tensor| self.seconds(tensor, peaks)).sum();
        // Each query head multiplies every f16 that its KV head has cached, for half of the prompt on average.
        let heads = self.count("attention.head_count").zip(self.count("attention.head_count_kv"));
        let group = heads.map_or(1.0, |(heads, kv_heads)| heads / kv_heads);
        let products = self.memory.kv_per_token / 2.0 * group * f64::from(prompt) / 2.0;
        (weights + products / peaks.float_products).recip()
    }

    /// Tokens a second over all `sequences`, in a short context.
    pub fn decode_ceiling(&self, peaks: &Peaks, sequences: u32) -> f64 {
        let has_head = self.tensors.iter().any(|tensor| tensor.name == "output.weight");
        let read = self.tensors.iter().filter(|tensor| !has_head || tensor.name != "token_embd.weight");
        let bytes: f64 = read.clone().map(|tensor| tensor.bytes * self.share_used(tensor)).sum();
        let multiplying: f64 = read.map(|tensor| self.seconds(tensor, peaks)).sum();
        multiplying.max(bytes / f64::from(sequences) / peaks.bytes).recip()
    }

    /// The least time in which a token can be multiplied by a tensor.
    fn seconds(&self, tensor: &Tensor, peaks: &Peaks) -> f64 {
        let is_float = ["F32", "F16", "BF16", "F8_E4M3"].contains(&&*tensor.dtype);
        let peak = if is_float { peaks.float_products } else { peaks.int8_products };
        tensor.shape.iter().product::<f64>() * self.share_used(tensor) / peak
    }

    fn count(&self, name: &str) -> Option<f64> {
        let has_name = |key: &str| key.split_once('.').is_some_and(|(_, own)| own == name);
        self.metadata.iter().find(|(key, _)| has_name(key))?.1.as_f64()
    }

    /// A token reads only some of the experts.
    fn share_used(&self, tensor: &Tensor) -> f64 {
        match (self.count("expert_used_count"), &tensor.shape[..]) {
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
        let metadata =
            json!({"a.expert_used_count": 2, "a.attention.head_count": 8, "a.attention.head_count_kv": 2});
        let work = json!({"metadata": metadata, "tensors": tensors, "memory": {"kv_per_token": 1000}});
        let work = Work::deserialize(work).unwrap();
        let peaks = Peaks { int8_products: 2e9, float_products: 1e9, bytes: 0.9e9 };
        assert_eq!([0, 2000].map(|prompt| work.prefill_ceiling(&peaks, prompt).round()), [500.0, 250.0]);
        assert_eq!([1, 2, 8].map(|count| work.decode_ceiling(&peaks, count).round()), [100.0, 200.0, 400.0]);
    }
}
