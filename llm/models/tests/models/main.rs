//! Opening models from GGUF and safetensors, and running them on the reference interpreter.

mod adapters;
mod families;
mod fp8;
mod gguf;
mod import;
mod mutations;
mod ollama;
#[cfg(unix)]
mod overwriting;
mod rope;
mod scales;

use kvern_files::StoredTensor;
use kvern_graph::Slot;
use kvern_models::testing::{Contents, Folder, TinyModel};
use kvern_models::{Error, GraphInput, GraphLimits, Model, Readout};
use kvern_plan::{Input, Reference, Session};
use kvern_quant::DType;
use serde_json::Value;

const TOKENS: usize = 24;

/// A narrow model, whose heads together are wider than its embeddings.
fn tiny() -> TinyModel {
    TinyModel { width: 32, ffn_width: 48, head_dim: 16, ..TinyModel::default() }
}

/// The tiny model's folder, with some keys of `config.json` replaced.
fn configured(changes: Value) -> Folder {
    Folder::new(&tiny()).configured(&changes)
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

/// An input for one fixed text. Its positions are spread out, so that slow frequencies count.
fn input(input: GraphInput) -> Vec<i32> {
    let each_row = |row: i32| match input {
        GraphInput::Ids => vec![row * 11],
        GraphInput::Positions(_) => vec![row * 9],
        GraphInput::Segments => vec![row % 2],
        GraphInput::OutputRows | GraphInput::Slots(_) => vec![row],
        GraphInput::Spans(window) => vec![0, window.map_or(0, |len| (row + 1 - len as i32).max(0)), row + 1],
        GraphInput::StateSlots => vec![if row == 0 { Slot::EMPTY } else { Slot::NONE }, Slot::NONE],
        GraphInput::NgramRows => vec![row, 53 + row],
        GraphInput::PageTable(_) => Vec::from_iter((row == 0).then_some(0)),
        other => panic!("text needs no {other:?}"),
    };
    (0..TOKENS as i32).flat_map(each_row).collect()
}

/// Every output row for that text.
fn logits(model: Result<Model, Error>) -> Vec<f32> {
    let model = model.unwrap();
    let readout = match model.config() {
        config if config.labels > 0 => Readout::Ranks,
        config if config.causal => Readout::Logits,
        _ => Readout::Hidden,
    };
    let graph = model.graph(&GraphLimits { readout, ..GraphLimits::ONE_PAGE }).unwrap();
    let inputs: Vec<_> =
        graph.inputs().map(|id| input(GraphInput::from_name(&graph[id].name).unwrap())).collect();
    let inputs: Vec<_> = inputs.iter().map(|input| Input::I32(input)).collect();
    let mut session = Session::new(&Reference, graph, &model).unwrap();
    session.submit(&[TOKENS, 1, TOKENS], &inputs).unwrap();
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
