//! Tiny models with draft heads that are often right, and yet depend on all their inputs.
//!
//! The model's embeddings are made to outweigh what its layers add. The head passes them on in the same way.

use kvern_files::{Metadata, StoredTensor};

use super::{Contents, TinyModel};
use crate::{architectures, network};

/// How much the embeddings grow. A sum of random layers has about a tenth of the length that this gives.
const WEIGHT: f32 = 200.0;

impl TinyModel {
    /// The [contents](Self::contents) with an MTP layer after the last.
    ///
    /// # Panics
    /// If the architecture has no such head.
    pub fn with_draft_head(&self) -> Contents {
        let mut contents = self.predictable();
        let key = |name: &str| format!("{}.{name}", self.architecture);
        contents.metadata.insert(key("block_count"), self.layers + 1);
        contents.metadata.insert(key("nextn_predict_layers"), 1_u32);
        let head = self.head(self.architecture, &contents.metadata);
        contents.tensors.extend(head);
        contents
    }

    /// The [contents](Self::contents), changed so that a token mostly decides the next.
    pub fn predictable(&self) -> Contents {
        let mut contents = self.contents();
        edit(&mut contents.tensors["token_embd.weight"], |_, value| value * WEIGHT);
        let norm = if self.architecture == "qwen4exp" { "output_hc_norm" } else { "output_norm" };
        edit(&mut contents.tensors[&format!("{norm}.weight")], |_, value| value * 4.0);
        contents
    }

    /// An assistant of two layers for the [`predictable`](Self::predictable) contents of a Gemma 4 model.
    pub fn assistant(&self) -> Contents {
        const NAME: &str = "gemma4-assistant";
        let (model, mut metadata) = (self.predictable(), Metadata::default());
        for (key, value) in model.metadata.iter() {
            metadata.insert(key.replace(self.architecture, NAME), value.clone());
        }
        metadata.insert("general.architecture", NAME);
        for (key, count) in [
            ("block_count", 2),
            ("nextn_predict_layers", 2),
            ("embedding_length_out", self.width),
            ("embedding_length_per_layer_input", 0),
        ] {
            metadata.insert(format!("{NAME}.{key}"), count);
        }
        let mut assistant = Contents { tensors: self.head(NAME, &metadata).into_iter().collect(), metadata };
        assistant.tensors["token_embd.weight"] = model.tensors["output.weight"].clone();
        assistant.tensors["output_norm.weight"] = model.tensors["output_norm.weight"].clone();
        assistant
    }

    /// The tensors of the head that these keys describe.
    fn head(&self, architecture: &str, metadata: &Metadata) -> Vec<(String, StoredTensor)> {
        let described = architectures::find(architecture).and_then(|found| found.describe(metadata));
        let (config, model) = described.expect("valid keys");
        let declared = network::survey_draft(&*model, &config, |_| false).expect("valid sizes");
        let mut random = fastrand::Rng::with_seed(self.seed + 1);
        let mut tensors = Vec::new();
        for (name, shape) in declared.expect("a head").tensors {
            let mut tensor = self.tensor(&name, shape, &mut random);
            if name.ends_with("eh_proj.weight") || name.ends_with("pre_projection.weight") {
                let columns = tensor.shape[1];
                let is_diagonal = |index: usize| index / columns == index % columns;
                edit(&mut tensor, |index, value| if is_diagonal(index) { 50.0 } else { value });
            } else if name.ends_with("enorm.weight") {
                edit(&mut tensor, |_, _| 1.0);
            }
            tensors.push((name, tensor));
        }
        tensors
    }
}

/// Replaces each element by a function of its index and its value.
fn edit(tensor: &mut StoredTensor, change: impl Fn(usize, f32) -> f32) {
    let values = tensor.dtype.decode_to_vec(&tensor.data);
    let values: Vec<f32> =
        values.into_iter().enumerate().map(|(index, value)| change(index, value)).collect();
    tensor.data = tensor.dtype.encode_to_vec(&values).into();
}
