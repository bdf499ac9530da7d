//! Gemma 3: SigLIP on a picture stretched to a square, whose patches are then averaged in groups.

use kvern_graph::Tensor;
use kvern_media::{Filter, Size};

use crate::blocks::Norm;
use crate::error::Fault;
use crate::import::{Row, plus_one, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};
use crate::tensor::LazyTensor;
use crate::vision::family::{Encoder, Family, Markup};
use crate::vision::import::{Import, Importer, SIGLIP, expect};
use crate::vision::layout::Layout;
use crate::vision::ollama::Variant;
use crate::vision::vit::{MAX_SIDE, Vit};
use crate::weights::Weights;

const SCALE_FACTOR: &str = "projector.scale_factor";
const START: &str = "<start_of_image>";
/// GGUF files lack the token that transformers has for this.
const FILLER: &str = "<pad>";

struct Gemma3 {
    vit: Vit,
    /// The rows along the side of a picture.
    side: usize,
}

impl Forward for Gemma3 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let x = self.vit.siglip(&net.under("v."), self.side);
        let pooled = self.vit.grouped(net, x).mean(1);
        let normed = Norm::rms(self.vit.norm.epsilon).forward(net, "mm.soft_emb_norm", pooled);
        net.linear("mm.input_projection", self.vit.output_width, normed)
    }
}

impl Encoder for Gemma3 {
    fn vit(&self) -> &Vit {
        &self.vit
    }

    fn layout(&self, _: Size) -> Layout {
        let text = format!("\n\n{START}{}<end_of_image>\n\n", FILLER.repeat(self.most_rows()));
        Layout::whole(Size::square(self.side), self.vit.cell(), Filter::Bilinear, text)
    }

    fn most_rows(&self) -> usize {
        self.side * self.side
    }
}

fn read(keys: Keys, vit: Vit, weights: &mut Weights) -> Result<Box<dyn Encoder>, Fault> {
    let vit = vit.merging(keys, SCALE_FACTOR, 4)?;
    weights.change("mm.input_projection.weight", LazyTensor::transpose)?;
    Ok(Box::new(Gemma3 { side: vit.read_side(keys)?, vit }))
}

pub(super) const FAMILY: Family = Family {
    name: "gemma3",
    markup: Markup { placeholder: START, inline: START, filler: FILLER },
    read,
    import: Import {
        model_types: &["gemma3"],
        defaults: [
            r#"{"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
                "image_size": 224, "patch_size": 16, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}"#,
            r#"{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}"#,
        ],
        tensors: &[SIGLIP, CONNECTOR],
        keys,
    },
    ollama: Some(Variant {
        architectures: &["gemma3"],
        names: &[
            ("patch_embedding", "patch_embd"),
            ("position_embedding", "position_embd"),
            ("post_layernorm", "post_ln"),
            ("layer_norm", "ln"),
            ("attn_output", "attn_out"),
            ("mlp.fc1", "ffn_up"),
            ("mlp.fc2", "ffn_down"),
            ("mm.mm_", "mm."),
        ],
        settle: |file| {
            file.assume_colours([0.5; 3], [0.5; 3]);
            Ok(())
        },
    }),
};

const CONNECTOR: &[Row] = &[
    ("multi_modal_projector.mm_soft_emb_norm", "mm.soft_emb_norm", plus_one),
    ("multi_modal_projector.mm_input_projection_weight", "mm.input_projection.weight", same),
];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.activation("hidden_act", &[("gelu_pytorch_tanh", "clip.use_gelu")])?;
    expect(&importer.processor, "do_pan_and_scan", false)?;
    expect(&importer.processor, "resample", 2)?;
    let patches =
        importer.config.count("image_size", MAX_SIDE)? / importer.config.count("patch_size", MAX_SIDE)?;
    let rows: u32 = importer.whole.get("mm_tokens_per_image")?.unwrap_or(256);
    importer.set(SCALE_FACTOR, patches / rows.isqrt().max(1));
    Ok(())
}
