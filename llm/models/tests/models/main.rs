//! Opening models from GGUF and safetensors, and running them on the reference interpreter.

mod folder;
mod gguf;
mod import;
mod mutations;
mod rope;

use kvern_files::StoredTensor;
use kvern_models::testing::{Contents, TinyModel};
use kvern_models::{Error, GraphLimits, Model};
use kvern_plan::{Input, Reference, Session};
use kvern_quant::DType;

const TOKENS: usize = 24;

/// A narrow model, whose heads together are wider than its embeddings.
fn tiny() -> TinyModel {
    TinyModel { width: 32, ffn_width: 48, head_dim: 16, ..TinyModel::default() }
}

fn ones(shape: &[usize]) -> StoredTensor {
    floats(shape, &vec![1.0; shape.iter().product()])
}

fn floats(shape: &[usize], values: &[f32]) -> StoredTensor {
    StoredTensor { dtype: DType::F32, shape: shape.into(), data: DType::F32.encode_to_vec(values).into() }
}

/// Writes the tiny model as GGUF, after an edit, and opens it.
fn edited(edit: impl FnOnce(&mut Contents)) -> Result<Model, Error> {
    let mut contents = tiny().contents();
    edit(&mut contents);
    open(&contents)
}

fn open(contents: &Contents) -> Result<Model, Error> {
    let folder = tempfile::tempdir().unwrap();
    contents.write(&folder.path().join("tiny.gguf"));
    Model::open(folder.path().join("tiny.gguf"))
}

const LIMITS: GraphLimits = GraphLimits {
    tokens: TOKENS,
    sequences: 1,
    outputs: TOKENS,
    pages: 1,
    pages_per_sequence: 1,
    page_len: TOKENS.next_multiple_of(32),
    key_type: DType::F32,
    value_type: DType::F32,
};

/// Every row of logits for one fixed text. Its positions are spread out, so that slow frequencies count.
fn logits(model: Result<Model, Error>) -> Vec<f32> {
    let model = model.unwrap();
    let rows = || 0..TOKENS as i32;
    let inputs: [Vec<i32>; 6] = [
        rows().map(|row| row * 11).collect(),
        rows().map(|row| row * 9).collect(),
        rows().collect(),
        rows().flat_map(|row| [0, 0, row + 1]).collect(),
        vec![0],
        rows().collect(),
    ];
    let mut session = Session::new(&Reference, model.graph(&LIMITS).unwrap(), &model).unwrap();
    session.submit(&[TOKENS, 1, TOKENS], &inputs.each_ref().map(|input| Input::I32(input))).unwrap();
    let logits = session.output("logits").unwrap();
    assert!(logits.iter().all(|logit| logit.is_finite()));
    logits.to_vec()
}

fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, expected: &str) {
    let message = result.map(drop).expect_err(expected).to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}
