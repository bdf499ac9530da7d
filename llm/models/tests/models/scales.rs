//! The tensors that llama.cpp's converter writes beside NVFP4 and FP8 weights. `xtask` judges its own files.

use kvern_models::testing::{Contents, TinyModel};

use crate::{assert_refused, distance, edited, floats, logits, ones, open, tiny};

/// Divides each matrix that is multiplied by a number of its own, and puts that in its `.scale`.
fn move_into_scales(contents: &mut Contents) {
    let is_multiplied = |name: &str| !["token_embd", "ffn_gate_inp"].iter().any(|part| name.contains(part));
    for (index, (name, tensor)) in contents.tensors.clone().into_iter().enumerate() {
        let (Some(stem), [stack @ .., rows, columns]) = (name.strip_suffix(".weight"), &tensor.shape[..])
        else {
            continue;
        };
        if is_multiplied(stem) {
            let shape = [stack.iter().product()];
            let factors = Vec::from_iter((0..shape[0]).map(|matrix| 0.1 * (1 + (index + matrix) % 7) as f32));
            let values = tensor.dtype.decode_to_vec(&tensor.data).into_iter().enumerate();
            let values = Vec::from_iter(values.map(|(at, value)| value / factors[at / (rows * columns)]));
            contents.tensors.insert(name.clone(), floats(&tensor.shape, &values));
            contents.tensors.insert(format!("{stem}.scale"), floats(&shape, &factors));
            contents.tensors.insert(format!("{stem}.input_scale"), floats(&shape, &factors));
        }
    }
}

#[test]
fn a_scale_multiplies_its_weight_and_not_its_bias() {
    for (architecture, biases) in [("llama", true), ("gpt-oss", true), ("qwen3moe", false)] {
        let mut contents = TinyModel { architecture, biases, ..tiny() }.contents();
        contents.tensors.retain(|name, _| !name.ends_with(".scale"));
        let expected = logits(open(&contents));
        move_into_scales(&mut contents);
        contents.tensors.insert("blk.0.attn_k.k_scale".into(), floats(&[1], &[3.0]));
        assert!(distance(&logits(open(&contents)), &expected) < 1e-3, "{architecture}");
        contents.tensors.shift_remove("blk.1.attn_v.scale");
        assert!(distance(&logits(open(&contents)), &expected) > 0.1, "{architecture}");
    }
}

#[test]
fn what_cannot_be_obeyed_is_refused() {
    let with = |name: &str, len| edited(|contents| _ = contents.tensors.insert(name.into(), ones(&[len])));
    assert_refused(with("blk.0.attn_q.scale", 64), "tensor blk.0.attn_q.scale has the shape [64]");
    assert_refused(with("token_embd.scale", 1), "tensor token_embd.scale has no place");
    let rotated = edited(|contents| _ = contents.metadata.insert("prism.hadamard.version", 1_u32));
    assert_refused(rotated, "a Hadamard transform");
}
