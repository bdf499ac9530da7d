//! The settings of a safetensors folder. The input's fields that are named as such files replace a tiny Llama's.

use std::fs;
use std::sync::LazyLock;

use kvern_models::Model;
use kvern_models::testing::Folder;
use kvern_store::file_names::{CONFIG, GENERATION, INDEX, MODULES, POOLING, PROMPTS, WEIGHTS};
use serde_json::{Value, json};

use super::{files::answer, speck};

const FILES: [&str; 6] = [CONFIG, GENERATION, INDEX, MODULES, POOLING, PROMPTS];

static LLAMA: LazyLock<Folder> = LazyLock::new(|| Folder::new(&speck("llama")));

pub fn run(input: &[u8]) -> bool {
    let Ok(fields) = serde_json::from_slice::<Value>(input) else { return false };
    let folder = LLAMA.write();
    fs::write(folder.path().join("chat_template.jinja"), "{{ messages[0].content }}").unwrap();
    for (name, contents) in FILES.iter().filter_map(|name| Some((name, fields.get(name)?))) {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents.to_string()).unwrap();
    }
    Model::open(folder.path()).is_ok_and(|model| !model.config().generates() || answer(model).is_ok())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let configs = [
        json!({ "rope_theta": 100, "rope_scaling": { "type": "linear", "factor": 2 } }),
        json!({ "rope_scaling": { "type": "llama3", "factor": 2, "low_freq_factor": 1, "high_freq_factor": 4 } }),
        json!({ "rope_parameters": { "rope_type": "yarn", "rope_theta": 100, "factor": 2, "beta_fast": 32 } }),
        json!({ "architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": 4 }),
    ]
    .map(|changes| json!({ CONFIG: Folder::new(&speck("llama")).configured(&changes).config }));
    let module = |path, kind| json!({ "path": path, "type": format!("sentence_transformers.models.{kind}") });
    let others = [
        json!({ GENERATION: { "eos_token_id": [0, 2], "temperature": 0.5, "top_k": 4, "do_sample": true } }),
        json!({ INDEX: { "weight_map": Value::from_iter(LLAMA.tensors.keys().map(|name| (name, WEIGHTS))) } }),
        json!({
            MODULES: [module("", "Transformer"), module("1_Pooling", "Pooling")],
            POOLING: { "pooling_mode_lasttoken": true, "include_prompt": true },
            PROMPTS: { "prompts": { "query": "q: " }, "default_prompt_name": "query" },
        }),
    ];
    configs.iter().chain(&others).map(|seed| seed.to_string().into()).collect()
}
