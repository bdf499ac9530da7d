//! Tiny models as transformers would save them.

use std::fs;
use std::path::Path;

use indexmap::IndexMap;
use kvern_files::{StoredTensor, Strings};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{CONTROL_TOKENS, TinyModel};
use crate::{Error, Model};

const NAMES: [(&str, &str); 13] = [
    ("blk.", "model.layers."),
    ("token_embd", "model.embed_tokens"),
    ("output_norm", "model.norm"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
    ("output", "lm_head"),
];

/// What a safetensors folder holds, which a test can change before it is written.
pub struct Folder {
    /// `config.json`.
    pub config: Value,
    /// `tokenizer.json`.
    pub tokenizer: Value,
    /// By transformers' names.
    pub tensors: IndexMap<String, StoredTensor>,
    /// The files that they are spread over.
    pub shards: usize,
}

impl Folder {
    /// `tiny` must be a Llama.
    pub fn new(tiny: &TinyModel) -> Self {
        let contents = tiny.contents();
        let list = |key| contents.metadata.require::<&Strings>(key).unwrap().iter();
        let added = |(id, content)| json!({ "id": id, "content": content, "special": true });
        let tokenizer = json!({
            "added_tokens": Value::from_iter(CONTROL_TOKENS.iter().enumerate().map(added)),
            "pre_tokenizer": { "type": "ByteLevel", "add_prefix_space": false },
            "model": {
                "type": "BPE",
                "vocab": Value::from_iter(list("tokenizer.ggml.tokens").zip(0..)),
                "merges": Value::from_iter(list("tokenizer.ggml.merges")),
            },
        });
        let config = json!({
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "num_hidden_layers": tiny.layers,
            "max_position_embeddings": tiny.context_length,
            "hidden_size": tiny.width,
            "intermediate_size": tiny.ffn_width,
            "num_attention_heads": tiny.heads,
            "num_key_value_heads": tiny.kv_heads,
            "head_dim": tiny.head_dim,
            "rms_norm_eps": 1e-5,
            "rope_scaling": null,
            "tie_word_embeddings": tiny.tied,
            "attention_bias": tiny.biases,
            "mlp_bias": tiny.biases,
        });
        let tensors = contents.tensors.into_iter().map(|(name, tensor)| {
            let turns = name.contains("attn_q") || name.contains("attn_k");
            let name = NAMES.iter().fold(name, |name, (from, to)| name.replace(from, to));
            (name, if turns { split_pairs(tensor, tiny.head_dim as usize) } else { tensor })
        });
        Self { config, tokenizer, tensors: tensors.collect(), shards: 1 }
    }

    /// The same, with the keys of the object `changes` replaced in `config.json`.
    pub fn configured(mut self, changes: &Value) -> Self {
        self.config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self
    }

    /// Writes the files into a new folder.
    pub fn write(&self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        let write_json = |name, json: &Value| fs::write(folder.path().join(name), json.to_string()).unwrap();
        write_json("config.json", &self.config);
        write_json("tokenizer.json", &self.tokenizer);

        let tensors: Vec<_> = self.tensors.iter().collect();
        let mut index = json!({});
        for (number, shard) in tensors.chunks(tensors.len().div_ceil(self.shards)).enumerate() {
            let file =
                format!("{}.safetensors", if self.shards == 1 { "model".into() } else { number.to_string() });
            write_safetensors(&folder.path().join(&file), shard);
            shard.iter().for_each(|(name, _)| index["weight_map"][name] = json!(file));
        }
        if self.shards > 1 {
            write_json("model.safetensors.index.json", &index);
        }
        folder
    }

    /// Writes the files, and opens them.
    pub fn open(&self) -> Result<Model, Error> {
        Model::open(self.write())
    }
}

/// In each head, puts the even rows before the odd ones.
fn split_pairs(tensor: StoredTensor, head_dim: usize) -> StoredTensor {
    let rows: Vec<&[u8]> = tensor.data.chunks(tensor.data.len() / tensor.shape[0]).collect();
    let order = (0..head_dim).step_by(2).chain((1..head_dim).step_by(2));
    let rows: Vec<_> = rows.chunks(head_dim).flat_map(|head| order.clone().map(|row| head[row])).collect();
    StoredTensor { data: rows.concat().into(), ..tensor }
}

/// The data starts at an odd offset.
fn write_safetensors(path: &Path, tensors: &[(&String, &StoredTensor)]) {
    let (mut table, mut data) = (json!({}), Vec::new());
    for (name, tensor) in tensors {
        let offsets = [data.len(), data.len() + tensor.data.len()];
        table[name] = json!({ "dtype": tensor.dtype.name(), "shape": tensor.shape, "data_offsets": offsets });
        data.extend_from_slice(&tensor.data);
    }
    let mut table = table.to_string().into_bytes();
    table.resize(table.len() | 1, b' ');
    fs::write(path, [&(table.len() as u64).to_le_bytes()[..], &table, &data].concat()).unwrap();
}
