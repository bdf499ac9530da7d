//! Requests and their events, on tiny random models.

mod answers;
mod passages;
mod refusals;

use std::sync::Arc;

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_models::Model;
use kvern_models::testing::{Contents, TinyModel};
use kvern_runtime::{Builder, Event, Finish, Options, Request, Runtime, Sampling, Stats};

/// The token of `x`, after the three control tokens.
const X: u32 = 3 + b'x' as u32;

fn small() -> TinyModel {
    TinyModel { width: 64, ffn_width: 64, head_dim: 16, ..TinyModel::default() }
}

fn builder(contents: &Contents) -> Builder {
    let file = tempfile::NamedTempFile::new().unwrap();
    contents.write(file.path());
    let mut builder = Builder::new(Model::open(file.path()).unwrap().into());
    builder.options = Options { sequences: 4, outputs: 8, ..Options::default() };
    builder
}

fn load(builder: Builder) -> Arc<Runtime> {
    let backend = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(1))).unwrap();
    builder.load(&*backend).unwrap()
}

fn only_x() -> Sampling {
    Sampling { logit_bias: vec![(X, 100.0)], ..Sampling::default() }
}

/// The events of one result, joined.
#[derive(Debug, Default)]
struct Answer {
    tokens: Vec<u32>,
    text: String,
    reasoning: String,
    ending: Option<(Finish, Option<String>)>,
    stats: Stats,
}

fn answers(runtime: &Runtime, request: Request) -> Vec<Answer> {
    let prepared = runtime.prepare(request).unwrap();
    let mut answers = Vec::from_iter((0..prepared.results()).map(|_| Answer::default()));
    for update in runtime.stream(prepared) {
        let answer = &mut answers[update.index];
        assert_eq!(answer.ending, None, "{update:?}");
        answer.stats = update.stats;
        for event in update.events {
            match event {
                Event::Token { id, .. } => answer.tokens.push(id),
                Event::Text(text) => answer.text += &text,
                Event::Reasoning(text) => answer.reasoning += &text,
                Event::Finished { reason, stop } => answer.ending = Some((reason, stop)),
                other => panic!("{other:?}"),
            }
        }
    }
    answers
}

fn answer(runtime: &Runtime, request: Request) -> Answer {
    answers(runtime, request).remove(0)
}
