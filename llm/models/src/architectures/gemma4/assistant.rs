//! Gemma 4's assistant: a few narrow layers that draft for a Gemma 4 model. They have no keys or values of their own,
//! and attend to those of the model's last sliding layer and its last full one.

use kvern_graph::{Role, Tensor};

use super::{DEFAULTS, Gemma4, SHARED_LAYERS, TENSORS, read_blocks};
use crate::architectures::Architecture;
use crate::bounds::MAX_WIDTH;
use crate::config::Config;
use crate::error::{Fault, invalid};
use crate::import::{Class, ImportTable, Importer, Row, names, same};
use crate::inputs::{DraftVocabulary, GraphInput};
use crate::keys::Keys;
use crate::network::{Draft, Forward, Network};

const MODEL_WIDTH: &str = "embedding_length_out";

struct Assistant {
    layers: Gemma4,
    /// The width of the model that it drafts for.
    model_width: usize,
}

impl Forward for Assistant {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let (&Config { vocabulary, width, .. }, model_width) = (net.config, self.model_width);
        for (layer, attention) in self.layers.attention.iter().enumerate() {
            if attention.shares_cache_of == Some(layer) {
                net.borrow_kv_cache(layer, attention.window, attention.kv_heads, attention.head_dim);
            }
        }
        let ids = net.input(GraphInput::Ids);
        let token = net.of_model().look_up("token_embd", [vocabulary, model_width], ids);
        let joined =
            (token * (model_width as f32).sqrt()).concat(net.input(GraphInput::Hidden(model_width)), 1);
        self.layers.hidden(net, net.linear("nextn.pre_projection", width, joined))
    }

    fn draft<'g>(&self, net: &Network<'g>) -> Option<Draft<'g>> {
        // These would pick a part of the vocabulary, but its table is narrow enough to read whole.
        net.ignore("masked_embd_centroids.weight");
        net.ignore("masked_embd_ordering");
        let normed = self.forward(net);
        let table = if net.has("output.weight") { "output" } else { "token_embd" };
        net.ignore("token_embd.weight");
        let logits = net.g.in_role(Role::Head, || net.linear(table, net.config.vocabulary, normed));
        let hidden = net.linear("nextn.post_projection", self.model_width, normed);
        Some(Draft { hidden, logits: vec![(DraftVocabulary::Whole, logits)] })
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let model_width = keys.count(config.obey(MODEL_WIDTH), MAX_WIDTH, None)?;
    if !config.only_drafts {
        return Err(keys.invalid("nextn_predict_layers", "the number of layers").into());
    }
    let mut layers = read_blocks(keys, config)?;
    let windows: Vec<_> = layers.attention.iter().map(|attention| attention.window).collect();
    for attention in &mut layers.attention {
        attention.shares_cache_of = windows.iter().position(|&window| window == attention.window);
    }
    Ok(Box::new(Assistant { layers, model_width }))
}

pub(crate) const ASSISTANT: Architecture = Architecture {
    name: "gemma4-assistant",
    read,
    import: ImportTable {
        classes: &[
            Class { names: &["Gemma4AssistantForCausalLM"], model_type: "gemma4_text", defaults: DEFAULTS },
            Class {
                names: &["Gemma4UnifiedAssistantForCausalLM"],
                model_type: "gemma4_unified_text",
                defaults: DEFAULTS,
            },
        ],
        tensors: &[PROJECTIONS, TENSORS, names::HEAD_NORMS, names::DECODER],
        keys,
    },
};

const PROJECTIONS: &[Row] =
    &[("pre_projection", "nextn.pre_projection", same), ("post_projection", "nextn.post_projection", same)];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    super::keys(importer)?;
    let layers = importer.layers()? as u32;
    importer.set("nextn_predict_layers", layers);
    importer.set(SHARED_LAYERS, layers);
    let Some(projection) = importer.weights.tensors.get("nextn.post_projection.weight") else {
        return invalid!("tensor post_projection.weight is missing");
    };
    let model_width = u32::try_from(projection.len(0)?).map_err(|_| projection.misfit())?;
    importer.set(MODEL_WIDTH, model_width);
    Ok(())
}
