//! Manifests in Ollama's store. The input's fields that are named as kinds of layer become the store's blobs.

use std::fs;
use std::time::Duration;

use kvern_store::Hub;
use serde_json::{Value, json};

const KINDS: [&str; 7] = ["model", "projector", "adapter", "system", "template", "messages", "params"];

/// No manifest names a file outside the blobs.
pub fn run(input: &[u8]) -> bool {
    let store = tempfile::tempdir().unwrap();
    let manifests = store.path().join("manifests/registry.ollama.ai/library/rye");
    let blobs = store.path().join("blobs");
    fs::create_dir_all(&manifests).unwrap();
    fs::create_dir(&blobs).unwrap();
    fs::write(manifests.join("latest"), input).unwrap();
    let fields: Value = serde_json::from_slice(input).unwrap_or_default();
    for (number, kind) in KINDS.into_iter().enumerate() {
        fs::write(blobs.join(format!("sha256-{number:064}")), fields[kind].to_string()).unwrap();
    }

    let hub = Hub {
        endpoint: String::new(),
        cache: None,
        ollama: vec![store.path().to_owned()],
        token: None,
        offline: true,
        retry_delay: Duration::ZERO,
    };
    let Some(model) = hub.list().pop() else { return false };
    for path in [&model.path].into_iter().chain(&model.projector).chain(&model.modelfile.adapter) {
        assert_eq!(path.parent(), Some(blobs.as_path()));
    }
    model.check().is_ok()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let layer = |(number, kind): (usize, &str)| {
        let media_type = format!("application/vnd.ollama.image.{kind}");
        json!({ "mediaType": media_type, "digest": format!("sha256:{number:064}") })
    };
    let manifest = json!({
        "layers": Value::from_iter(KINDS.into_iter().enumerate().map(layer)),
        "system": "Be brief.",
        "template": "{{ .Prompt }}",
        "messages": [{ "role": "user", "content": "a" }],
        "params": { "temperature": 0.5, "top_k": 4, "num_predict": -1, "stop": ["b"] },
    });
    vec![manifest.to_string().into()]
}
