//! Saving LoRA adapters, and why one is refused.

use kvern_models::testing::TinyModel;
use kvern_models::{Adapter, LowRank, Matrix, Model};

use crate::{assert_refused, open};

fn model() -> Model {
    open(&TinyModel::default().contents()).unwrap()
}

/// It changes the model's first matrices, one for each scale.
fn with_scales(model: &Model, scales: &[f32]) -> Adapter {
    let mut adapter = Adapter::default();
    for (Matrix { name, outputs, inputs }, &scale) in model.adaptable().unwrap().into_iter().zip(scales) {
        adapter
            .changes
            .insert(name, LowRank { rank: 1, scale, a: vec![0.5; inputs], b: vec![0.25; outputs] });
    }
    adapter
}

#[test]
fn a_scale_of_zero_is_saved_as_no_change() {
    let (model, folder) = (model(), tempfile::tempdir().unwrap());
    for (stem, scales) in [("all", [0.0, 0.0]), ("first", [0.0, 2.0])] {
        let adapter = with_scales(&model, &scales);
        for path in [stem.to_owned(), format!("{stem}.gguf")].map(|name| folder.path().join(name)) {
            adapter.save(&path, &model, "tiny").unwrap();
            let saved = Adapter::open(&path, &model).unwrap();
            for (name, change) in &adapter.changes {
                let read = &saved.changes[name];
                assert_eq!(read.scale * read.b[0], change.scale * change.b[0], "{path:?}");
            }
        }
    }
}

#[test]
fn the_adapter_that_is_too_large_is_the_one_named() {
    let (mut model, folder) = (model(), tempfile::tempdir().unwrap());
    let adapters = [("sound.gguf", 1.0), ("huge.gguf", 1e6)].map(|(name, scale)| {
        let path = folder.path().join(name);
        with_scales(&model, &[scale]).save(&path, &model, "tiny").unwrap();
        (Adapter::open(&path, &model).unwrap(), name.to_owned(), 1.0)
    });
    assert_refused(model.attach(&adapters), "huge.gguf: the adapter's change to blk.0.");
}

#[test]
fn a_weight_that_takes_no_adapter_is_named() {
    let (model, folder) = (model(), tempfile::tempdir().unwrap());
    let (mut adapter, path) = (Adapter::default(), folder.path().join("norm.gguf"));
    adapter.changes.insert("output_norm".into(), LowRank { rank: 1, scale: 1.0, a: vec![1.0], b: vec![1.0] });
    adapter.save(&path, &model, "tiny").unwrap();
    assert_refused(Adapter::open(&path, &model), "output_norm, and kvern cannot apply one to that weight");
}
