//! Pixtral and Mistral 3: Llama's layers with a RoPE of two axes, on a picture at its own size. A token ends each line
//! of its rows.

use kvern_files::FromValue;
use kvern_graph::{Activation, Pairing, Tensor};
use kvern_media::{Filter, Size};

use crate::blocks::{Gate, Mlp, Norm, Rotations};
use crate::error::{Fault, invalid};
use crate::import::names::pair_rows;
use crate::import::{Row, same, unwrapped};
use crate::keys::Keys;
use crate::network::{Forward, Network};
use crate::tensor::LazyTensor;
use crate::vision::family::{Encoder, Family, Markup};
use crate::vision::import::{Import, Importer, expect};
use crate::vision::layout::Layout;
use crate::vision::ollama::{Translation, Variant};
use crate::vision::vit::{LONGEST_SIDE, MAX_SIDE, Vit, axial_rotation, flattened, places};
use crate::weights::Weights;

const MERGE: &str = "spatial_merge_size";
const ROPE_BASE: &str = "clip.rope.freq_base";
/// The language model's embedding of the token that ends a line. llama.cpp needs this copy.
const LINE_END: &str = "v.token_embd.img_break";
const FILLER: &str = "[IMG]";

struct Pixtral {
    vit: Vit,
    rope_base: f32,
    /// The most pixels along a side.
    longest: usize,
}

impl Forward for Pixtral {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let (vit, tower, width) = (&self.vit, &net.under("v."), net.config.width);
        // The axes take turns with the frequencies of a whole head.
        let ([y, x], [even, odd]) =
            (places(net), [0.0, 0.5].map(|offset| vit.frequencies(self.rope_base, offset)));
        let rope = Rotations::new(axial_rotation(net, [(y, even), (x, odd)]), Pairing::Adjacent);
        let x = vit.norm.forward(tower, "pre_ln", tower.linear("patch_embd", width, vit.pixels(net)));
        let x = tower.layers(x, |net, _, x| vit.layer(net, x, Some(rope)));

        net.ignore(LINE_END);
        let rows = if net.has("mm.patch_merger.weight") {
            let normed = vit.norm.forward(net, "mm.input_norm", x);
            net.linear("mm.patch_merger", width, flattened(vit.grouped(net, normed).transpose()))
        } else {
            vit.joined(net, x)
        };
        net.linear("mm.2", vit.output_width, net.linear("mm.1", vit.output_width, rows).gelu())
    }
}

impl Encoder for Pixtral {
    fn vit(&self) -> &Vit {
        &self.vit
    }

    fn layout(&self, size: Size) -> Layout {
        let excess = (size.width.max(size.height) as f64 / self.longest as f64).max(1.0);
        let grid = size.map(|len| ((len as f64 / excess) as usize).max(1).div_ceil(self.vit.cell()));
        let text = vec![FILLER.repeat(grid.width); grid.height].join("[IMG_BREAK]") + "[IMG_END]";
        Layout::whole(grid, self.vit.cell(), Filter::Bicubic, text)
    }

    fn most_rows(&self) -> usize {
        self.longest.div_ceil(self.vit.cell()).pow(2)
    }
}

fn read(keys: Keys, vit: Vit, _: &mut Weights) -> Result<Box<dyn Encoder>, Fault> {
    let activation = if vit.mlp.activation == Activation::Silu { Activation::Silu } else { Activation::Gelu };
    let (norm, mlp) = (Norm::rms(vit.norm.epsilon), Mlp { activation, gate: Gate::Separate, ..vit.mlp });
    let vit = Vit { norm, mlp, ..vit.merging(keys, MERGE, 1)? };
    let own = keys.count(LONGEST_SIDE, MAX_SIDE, keys.get("image_size")?)?;
    let longest = vit.rows[1].map_or(own, |rows| own.min(rows.isqrt().max(1).saturating_mul(vit.cell())));
    let rope_base = keys.metadata.get(ROPE_BASE)?.or(keys.positive("rope.freq_base")?).unwrap_or(1e4);
    Ok(Box::new(Pixtral { vit, rope_base, longest }))
}

pub(super) const FAMILY: Family = Family {
    name: "pixtral",
    markup: Markup { placeholder: FILLER, inline: FILLER, filler: FILLER },
    read,
    import: Import {
        model_types: &["mistral3", "llava"],
        defaults: [
            r#"{"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16,
                "image_size": 1024, "patch_size": 16, "hidden_act": "gelu", "layer_norm_eps": 1e-5}"#,
            r#"{"size": {"longest_edge": 1024},
                "image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}"#,
        ],
        tensors: &[TENSORS],
        keys,
    },
    ollama: Some(Variant {
        architectures: &["mistral3"],
        names: &[
            ("patch_conv", "patch_embd"),
            ("encoder_norm", "pre_ln"),
            ("attn_output", "attn_out"),
            ("attn_norm", "ln1"),
            ("ffn_norm", "ln2"),
            ("mm.linear_", "mm."),
            (".merging_layer", ""),
            ("mm.norm", "mm.input_norm"),
        ],
        settle: settle_ollama,
    }),
};

const TENSORS: &[Row] = &[
    ("patch_conv", "v.patch_embd", same),
    ("ln_pre", "v.pre_ln", same),
    ("transformer.layers.#.attention_norm", "ln1", same),
    ("transformer.layers.#.attention.q_proj", "attn_q", pair_rows),
    ("transformer.layers.#.attention.k_proj", "attn_k", pair_rows),
    ("transformer.layers.#.attention.v_proj", "attn_v", same),
    ("transformer.layers.#.attention.o_proj", "attn_out", same),
    ("transformer.layers.#.ffn_norm", "ln2", same),
    ("transformer.layers.#.feed_forward.gate_proj", "ffn_gate", same),
    ("transformer.layers.#.feed_forward.up_proj", "ffn_up", same),
    ("transformer.layers.#.feed_forward.down_proj", "ffn_down", same),
    ("multi_modal_projector.norm", "mm.input_norm", same),
    ("multi_modal_projector.patch_merger.merging_layer", "mm.patch_merger", same),
    ("multi_modal_projector.linear_1", "mm.1", same),
    ("multi_modal_projector.linear_2", "mm.2", same),
];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.activation("hidden_act", &[("silu", "clip.use_silu"), ("gelu", "clip.use_gelu")])?;
    expect(&importer.processor, "resample", 3)?;
    expect(&importer.whole, "projector_hidden_act", "gelu".to_owned())?;
    expect(&importer.whole, "vision_feature_layer", -1)?;
    let usual_merge = if importer.weights.has("mm.patch_merger.weight") { 2_u32 } else { 1 };
    importer.set(MERGE, importer.whole.get(MERGE)?.unwrap_or(usual_merge));
    importer.set(LONGEST_SIDE, importer.size("longest_edge")?);
    importer.rope_base()?.and_then(|base| importer.metadata.insert(ROPE_BASE, base));

    // Every Mistral vocabulary has the token that ends a line two after the filler.
    let line_end = importer.whole.get::<u32>("image_token_index")?.unwrap_or(10) as usize + 2;
    if let Some(table) =
        importer.file.tensors().find(|tensor| unwrapped(&tensor.name) == "embed_tokens.weight")
    {
        let row = LazyTensor::from(table.clone()).select(0, [line_end])?;
        importer.weights.insert(LINE_END, row.clone().reshape(&[row.len(1)?])?);
    }
    Ok(())
}

fn settle_ollama(file: &mut Translation) -> Result<(), Fault> {
    file.take_from_model(MERGE, MERGE);
    file.assume("attention.layer_norm_epsilon", 1e-5_f32);
    file.assume_colours([0.481_454_66, 0.457_827_5, 0.408_210_73], [0.268_629_54, 0.261_302_6, 0.275_777_1]);
    file.metadata.insert("clip.use_silu", true);
    // Its queries and keys are in transformers' order.
    let Some(heads) = file.get("attention.head_count").and_then(usize::from_value).filter(|&heads| heads > 0)
    else {
        return invalid!("the file does not give its vision encoder's attention.head_count");
    };
    for (name, tensor) in &mut file.weights.tensors {
        if name.ends_with("attn_q.weight") || name.ends_with("attn_k.weight") {
            *tensor = tensor.clone().pair_rows((tensor.len(0)? / heads).max(1))?;
        }
    }
    Ok(())
}
