//! Streamed answers, and each way that one ends.

use kvern_engine::{
    Engine, Error, Finish, Generation, Options, Request, Sampler, Sampling, SequenceId, Stats,
};
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use kvern_text::DecodeOptions;

use crate::{on_cpu, open, random_tokens};

struct Setup<'m> {
    model: &'m Model,
    engine: Engine,
    sequence: SequenceId,
    sampling: Sampling,
}

impl<'m> Setup<'m> {
    fn new(model: &'m Model) -> Self {
        let mut engine = on_cpu(model, 1, &Options { context: Some(100), chunk: 16, ..Options::default() });
        let sampling = Sampling { temperature: 0.0, ignore_eos: true, ..Sampling::default() };
        Self { model, sequence: engine.open().unwrap(), engine, sampling }
    }

    fn answer(&mut self, request: Request) -> Result<(String, Stats), Error> {
        let mut sampler = Sampler::new(self.sampling.clone(), self.model)?;
        let mut generation = Generation::start(&mut self.engine, self.sequence, request)?;
        let mut answer = String::new();
        while let Some(text) = generation.advance(&mut self.engine, &mut sampler)? {
            answer += &text;
        }
        Ok((answer, generation.stats()))
    }
}

fn up_to(max_tokens: usize, prompt: &[u32]) -> Request<'_> {
    Request { prompt, max_tokens: Some(max_tokens), ..Request::default() }
}

#[test]
fn a_greedy_answer_is_the_likeliest_token_each_time() {
    let (model, _folder) = open(&TinyModel::default());
    let (mut setup, prompt) = (Setup::new(&model), random_tokens(&model, 1, 40));
    let mut expected = prompt.clone();
    for _ in 0..20 {
        setup.engine.truncate(setup.sequence, 0);
        let logits = setup.engine.feed(setup.sequence, &expected).unwrap().iter().zip(0..);
        let allowed = logits.filter(|&(_, token)| !model.tokenizer().ends_generation(token));
        expected.push(allowed.max_by(|a, b| a.0.total_cmp(b.0)).unwrap().1);
    }
    setup.engine.truncate(setup.sequence, 0);
    let (answer, stats) = setup.answer(up_to(20, &prompt)).unwrap();
    assert_eq!(answer, model.tokenizer().decode(&expected[40..], DecodeOptions::default()));
    assert_eq!((stats.cached, stats.prompt.tokens, stats.generated, stats.decoding.tokens), (0, 40, 20, 19));
    assert_eq!(stats.finish, Some(Finish::TokenLimit));
}

#[test]
fn a_limit_that_overshoots_the_context_is_capped() {
    let (model, _folder) = open(&TinyModel::default());
    let mut setup = Setup::new(&model);
    for (prompt_len, generated) in [(90, 10), (100, 0)] {
        let (_, stats) = setup.answer(up_to(usize::MAX, &vec![9; prompt_len])).unwrap();
        assert_eq!((stats.generated, stats.finish), (generated, Some(Finish::ContextFull)));
    }
    assert!(matches!(setup.answer(up_to(1, &[9; 101])), Err(Error::ContextExceeded { .. })));
    assert!(matches!(setup.answer(up_to(1, &[])), Err(Error::EmptyPrompt)));
}

#[test]
fn an_end_token_ends_the_answer_and_is_not_shown() {
    let (model, _folder) = open(&TinyModel::default());
    let mut setup = Setup::new(&model);
    setup.sampling =
        Sampling { logit_bias: vec![(model.tokenizer().eos().unwrap(), 1e3)], ..Sampling::default() };
    let (answer, stats) = setup.answer(up_to(5, &[9])).unwrap();
    assert_eq!((answer.as_str(), stats.generated, stats.finish), ("", 1, Some(Finish::EndToken)));
}

#[test]
fn a_stop_string_spans_tokens_and_its_prefix_survives_the_limit() {
    let (model, _folder) = open(&TinyModel::default());
    let mut setup = Setup::new(&model);
    setup.sampling.logit_bias = vec![(model.tokenizer().encode("x", Default::default())[0], 1e3)];
    let stop = ["xxx".to_owned()];
    let (answer, stats) = setup.answer(Request { stop: &stop, ..up_to(9, &[9]) }).unwrap();
    assert_eq!((answer.as_str(), stats.generated, stats.finish), ("", 3, Some(Finish::StopString)));
    let (answer, stats) = setup.answer(Request { stop: &stop, ..up_to(2, &[9]) }).unwrap();
    assert_eq!((answer.as_str(), stats.finish), ("xx", Some(Finish::TokenLimit)));
}

#[test]
fn a_cancelled_prompt_stays_cached() {
    let (model, _folder) = open(&TinyModel::default());
    let (mut setup, prompt) = (Setup::new(&model), random_tokens(&model, 2, 50));
    let mut sampler = Sampler::new(Sampling::default(), &model).unwrap();
    let mut cancelled = Generation::start(&mut setup.engine, setup.sequence, up_to(9, &prompt)).unwrap();
    assert_eq!(cancelled.advance(&mut setup.engine, &mut sampler).unwrap().unwrap(), "");

    let (answer, stats) = setup.answer(up_to(9, &prompt)).unwrap();
    assert_eq!((stats.cached, stats.prompt.tokens), (16, 34));
    assert_eq!(answer, Setup::new(&model).answer(up_to(9, &prompt)).unwrap().0);
}
