//! Reads Ollama's store. Nothing here writes to it.
//!
//! ```text
//! manifests/HOST/NAMESPACE/MODEL/TAG    JSON that lists a model's layers
//! blobs/sha256-DIGEST                   a layer
//! ```

use std::path::{Path, PathBuf};

use kvern_base::log;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cache::files_under;
use crate::modelfile::Modelfile;
use crate::name::is_digest;
use crate::stored::{Origin, StoredModel};

/// What Ollama leaves out of a name, if it starts so.
const DEFAULT_PREFIXES: [&str; 2] = ["registry.ollama.ai/", "library/"];
const MEDIA_TYPE: &str = "application/vnd.ollama.image.";

#[derive(Deserialize)]
struct Manifest {
    /// A model that runs in Ollama's cloud has none.
    layers: Option<Vec<Layer>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

/// The models that are GGUF files.
pub(crate) fn list(store: &Path) -> Vec<StoredModel> {
    let manifests = files_under(&store.join("manifests")).unwrap_or_default();
    let read = |manifest: &String| {
        let model = read(store, manifest);
        model.inspect_err(|cause| log::debug!("leaving out Ollama's {manifest}: {cause}")).ok()
    };
    manifests.iter().filter_map(read).collect()
}

fn read(store: &Path, manifest: &str) -> Result<StoredModel, String> {
    let (model, tag) = manifest
        .rsplit_once('/')
        .filter(|_| manifest.matches('/').count() == 3)
        .ok_or("it is no manifest")?;
    let model = DEFAULT_PREFIXES.iter().fold(model, |name, prefix| name.strip_prefix(prefix).unwrap_or(name));
    let Manifest { layers } = read_json(&store.join("manifests").join(manifest))?;
    let blob = |kind: &str| -> Result<Option<PathBuf>, String> {
        let is_of_kind = |layer: &&Layer| layer.media_type.strip_prefix(MEDIA_TYPE) == Some(kind);
        let Some(layer) = layers.iter().flatten().find(is_of_kind) else { return Ok(None) };
        // Any other text could lead out of the store.
        match layer.digest.strip_prefix("sha256:").filter(|digest| is_digest(digest)) {
            Some(digest) => Ok(Some(store.join("blobs").join(format!("sha256-{digest}")))),
            None => Err(format!("its manifest has a malformed digest for the {kind} layer")),
        }
    };
    let path = blob("model")?.filter(|path| path.is_file()).ok_or("it has no GGUF file here")?;
    let (projector, modelfile) = match blob("projector") {
        Ok(projector) => (projector, read_modelfile(blob)),
        Err(fault) => (None, Err(fault)),
    };
    let files = [path.clone()];
    Ok(StoredModel {
        modelfile: modelfile.unwrap_or_else(|fault| Modelfile { fault: Some(fault), ..Modelfile::default() }),
        ..StoredModel::new(format!("{model}:{tag}"), Origin::Ollama, path, projector, &files)
    })
}

fn read_modelfile(blob: impl Fn(&str) -> Result<Option<PathBuf>, String>) -> Result<Modelfile, String> {
    Ok(Modelfile {
        system: blob("system")?.map(|path| read_text(&path)).transpose()?.filter(|text| !text.is_empty()),
        adapter: blob("adapter")?,
        template: blob("template")?.map(|path| read_text(&path)).transpose()?,
        messages: blob("messages")?.map(|path| read_json(&path)).transpose()?.unwrap_or_default(),
        parameters: blob("params")?.map(|path| read_json(&path)).transpose()?.unwrap_or_default(),
        fault: None,
    })
}

fn read_text(path: &Path) -> Result<String, String> {
    kvern_files::read_text(path).map_err(|error| error.to_string())
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, String> {
    serde_json::from_str(&read_text(path)?).map_err(|error| format!("{}: {error}", path.display()))
}
