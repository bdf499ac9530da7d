//! Opening models from GGUF and safetensors, and running them on the reference interpreter.

mod families;
mod folder;
mod gguf;
mod import;
mod mutations;
mod ollama;
#[cfg(unix)]
mod overwriting;
mod rope;

use kvern_files::StoredTensor;
use kvern_graph::Slot;
use kvern_models::testing::{Contents, TinyModel};
use kvern_models::{Error, GraphLimits, Model, Readout};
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

/// Every output row for one fixed text. Its positions are spread out, so that slow frequencies count.
fn logits(model: Result<Model, Error>) -> Vec<f32> {
    let model = model.unwrap();
    let config = model.config();
    let each_row = |value: &dyn Fn(i32) -> Vec<i32>| (0..TOKENS as i32).flat_map(value).collect::<Vec<_>>();
    let group = |window: usize| {
        let span = |row: i32| vec![0, (row + 1 - window as i32).max(0), row + 1];
        [each_row(&|row| vec![row]), each_row(&span), vec![0]]
    };
    let mut inputs = vec![each_row(&|row| vec![row * 11]), each_row(&|row| vec![row * 9])];
    inputs.extend(group(TOKENS));
    inputs.push(each_row(&|row| vec![row]));
    inputs.extend(config.window.into_iter().flat_map(group));
    if model.cache().state_len > 0 {
        inputs.push(each_row(&|row| vec![if row == 0 { Slot::EMPTY } else { Slot::NONE }, Slot::NONE]));
    }
    inputs.extend((config.segments > 0).then(|| each_row(&|row| vec![row % 2])));

    let readout = if config.labels > 0 { Readout::Ranks } else { Readout::Logits };
    let graph = model.graph(&GraphLimits { readout, ..GraphLimits::ONE_PAGE }).unwrap();
    let mut session = Session::new(&Reference, graph, &model).unwrap();
    session
        .submit(&[TOKENS, 1, TOKENS], &Vec::from_iter(inputs.iter().map(|input| Input::I32(input))))
        .unwrap();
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
