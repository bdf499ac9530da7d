//! FP8 safetensors, beside the same folder with its weights multiplied out. `xtask` has transformers judge them.

use kvern_files::{StoredTensor, TensorSource};
use kvern_models::testing::Folder;
use kvern_models::{Model, ModelFiles};
use kvern_quant::DType;
use serde_json::{Value, json};

use crate::{assert_refused, configured, floats, logits, ones, tiny};

const UP: &str = "model.layers.0.mlp.up_proj.weight";
const UP_SCALES: &str = "model.layers.0.mlp.up_proj.weight_scale_inv";

fn stored(dtype: DType, shape: &[usize], values: &[f32]) -> StoredTensor {
    StoredTensor { dtype, shape: shape.into(), data: dtype.encode_to_vec(values).into() }
}

/// The tiny model with its layers' matrices in FP8, scaled in blocks of at most this size, and the same in BF16.
fn folders(settings: Value, ending: &str, [height, width]: [usize; 2]) -> [Folder; 2] {
    let (mut narrow, mut wide) =
        (configured(json!({ "quantization_config": settings })), Folder::new(&tiny()));
    for (name, tensor) in wide.tensors.iter_mut().filter(|(name, _)| name.ends_with("_proj.weight")) {
        let (shape, values) = (tensor.shape.clone(), tensor.dtype.decode_to_vec(&tensor.data));
        let grid = [shape[0].div_ceil(height), shape[1].div_ceil(width)];
        let scales = Vec::from_iter((0..grid[0] * grid[1]).map(|index| 0.003 * (1 + index % 5) as f32));
        let scale = |at: usize| scales[at / shape[1] / height * grid[1] + at % shape[1] / width];
        let codes = stored(
            DType::F8_E4M3,
            &shape,
            &Vec::from_iter((0..values.len()).map(|at| values[at] / scale(at))),
        );
        let levels = codes.dtype.decode_to_vec(&codes.data);
        *tensor =
            stored(DType::BF16, &shape, &Vec::from_iter((0..levels.len()).map(|at| levels[at] * scale(at))));
        narrow.tensors.insert(name.clone(), codes);
        narrow.tensors.insert(format!("{name}{ending}"), floats(&grid, &scales));
        narrow.tensors.insert(name.replace(".weight", ".input_scale"), ones(&[]));
    }
    [narrow, wide]
}

/// With blocks that leave a remainder, and that divide some axes evenly in another way.
fn in_blocks() -> [Folder; 2] {
    folders(
        json!({ "quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [20, 24] }),
        "_scale_inv",
        [20, 24],
    )
}

#[test]
fn each_way_of_scaling_gives_the_weights_multiplied_out() {
    let compressed = |weights: Value| {
        let groups = json!({ "group_0": { "weights": weights } });
        json!({ "quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": groups })
    };
    for [narrow, wide] in [
        in_blocks(),
        folders(json!({ "quant_method": "fp8", "weight_block_size": null }), "_scale_inv", [1000; 2]),
        folders(json!({ "quant_method": "modelopt", "quant_algo": "FP8" }), "_scale", [1000; 2]),
        folders(compressed(json!({ "type": "float", "strategy": "channel" })), "_scale", [1, 1000]),
        folders(compressed(json!({ "type": "float", "block_structure": [20, 24] })), "_scale", [20, 24]),
    ] {
        let files = ModelFiles::open(narrow.write()).unwrap();
        assert!(logits(Model::new(files.unrounded())) == logits(wide.open()), "{}", narrow.config);
    }
}

#[test]
fn a_run_takes_them_as_q8_0_where_their_rows_allow() {
    let [narrow, wide] = in_blocks().map(|folder| folder.open().unwrap());
    for (name, dtype) in [("blk.1.attn_q.weight", DType::Q8_0), ("blk.1.ffn_down.weight", DType::BF16)] {
        let (found, exact) = (narrow.tensor(name).unwrap(), wide.tensor(name).unwrap());
        assert_eq!(found.dtype, dtype);
        assert_eq!(*found.data, dtype.encode_to_vec(&exact.dtype.decode_to_vec(&exact.data)));
    }
}

#[test]
fn scales_that_are_missing_or_do_not_fit_are_named() {
    let [mut folder, _] = in_blocks();
    for shape in [&[5, 2][..], &[3, 0], &[3, 2, 2], &[7]] {
        folder.tensors.insert(UP_SCALES.into(), ones(shape));
        assert_refused(folder.open(), &format!("{UP_SCALES} is F32 {shape:?}, which cannot be the scales"));
    }
    folder.tensors.shift_remove(UP_SCALES);
    assert_refused(folder.open(), &format!("{UP} is FP8, so it needs one tensor of scales"));

    let [mut folder, wide] = in_blocks();
    folder.tensors.insert(UP.into(), wide.tensors[UP].clone());
    assert_refused(folder.open(), &format!("{UP_SCALES} is unknown"));
}

#[test]
fn other_quantisations_by_the_same_tools_are_refused_by_name() {
    let integers = json!({ "group_0": { "weights": { "type": "int" } } });
    for (settings, expected) in [
        (json!({ "quant_method": "fp8", "fmt": "e5m2" }), "the \"e5m2\" quantisation"),
        (json!({ "quant_method": "fp8", "expert_dtype": "fp4" }), "the \"fp4\" quantisation"),
        (json!({ "quant_method": "modelopt", "quant_algo": "NVFP4" }), "the \"NVFP4\" quantisation"),
        (json!({ "quant_method": "compressed-tensors", "format": "pack-quantized" }), "\"pack-quantized\""),
        (
            json!({ "quant_method": "compressed-tensors", "config_groups": integers }),
            "the \"int\" quantisation",
        ),
        (json!({ "quant_method": "compressed-tensors", "transform_config": { "a": 1 } }), "rotated"),
    ] {
        assert_refused(configured(json!({ "quantization_config": settings })).open(), expected);
    }
}
