//! What the runtime does with a job's tokens.

use std::thread;

use kvern_runtime::{Chat, ChatOptions, Error, Event, Finish, Grammar, Input, Message, Request, Sampling};

use crate::{X, answer, answers, builder, load, only_x, small};

fn repeating(max_tokens: usize) -> Request {
    Request { sampling: only_x(), max_tokens: Some(max_tokens), ..Input::prompt(vec![X; 12]).into() }
}

fn seeded(seed: u64) -> Request {
    let sampling = Sampling { seed: Some(seed), ignore_eos: true, ..Sampling::default() };
    Request { sampling, max_tokens: Some(20), ..Input::prompt("rye").into() }
}

#[test]
fn an_end_token_ends_the_answer_and_is_not_shown() {
    let runtime = load(builder(&small().contents()));
    let end = runtime.model().tokenizer().eos().unwrap();
    let sampling = Sampling { logit_bias: vec![(end, 1e3)], ..Sampling::default() };
    let answer = answer(&runtime, Request { sampling, show_control: true, ..repeating(5) });
    assert_eq!(
        (answer.tokens, &*answer.text, answer.ending),
        (vec![end], "", Some((Finish::EndToken, None)))
    );
}

#[test]
fn a_stop_string_spans_tokens_even_within_a_draft_and_its_prefix_survives_the_limit() {
    for drafts in [0, 7] {
        let mut builder = builder(&small().contents());
        (builder.draft_ngrams, builder.max_drafts) = (Some(true), drafts);
        let runtime = load(builder);
        let stopping = |max_tokens| Request { stop: vec!["xxx".into()], ..repeating(max_tokens) };
        for max_tokens in [3, 5, 99] {
            let stopped = answer(&runtime, stopping(max_tokens));
            assert_eq!((&*stopped.text, stopped.tokens.len(), stopped.stats.generated), ("", 3, 3));
            assert_eq!(stopped.ending, Some((Finish::StopString, Some("xxx".into()))));
            assert_eq!(stopped.stats.accepted > 0, drafts > 0);
        }
        let cut = answer(&runtime, stopping(2));
        assert_eq!((&*cut.text, cut.ending), ("xx", Some((Finish::TokenLimit, None))));
    }
}

#[test]
fn reasoning_closes_at_its_budget_whatever_is_drafted() {
    for drafts in [0, 7] {
        let mut builder = builder(&small().contents());
        builder.set_chat_template("{{ messages[0].content }}<think>").unwrap();
        (builder.draft_ngrams, builder.max_drafts) = (Some(true), drafts);
        let options = ChatOptions { reasoning_budget: Some(21), ..ChatOptions::default() };
        let input = Chat { messages: vec![Message::user("hi")], options }.into();
        let answer = answer(&load(builder), Request { input, ..repeating(60) });
        assert_eq!(answer.reasoning, "x".repeat(21));
        assert!(
            answer.text.starts_with("xxxx") && (answer.stats.accepted > 20) == (drafts > 0),
            "{answer:?}"
        );
    }
}

#[test]
fn choices_and_threads_get_the_answers_that_they_would_alone() {
    let runtime = load(builder(&small().contents()));
    let alone = Vec::from_iter((0..6).map(|seed| answer(&runtime, seeded(seed)).tokens));
    assert_ne!(alone[0], alone[1]);
    let choices = answers(&runtime, Request { choices: 6, ..seeded(0) });
    assert_eq!(Vec::from_iter(choices.into_iter().map(|answer| answer.tokens)), alone);
    thread::scope(|scope| {
        for (seed, expected) in (0..).zip(&alone) {
            let runtime = &runtime;
            scope.spawn(move || assert_eq!(answer(runtime, seeded(seed)).tokens, *expected));
        }
    });
}

#[test]
fn dropping_a_response_frees_its_sequence_and_dropping_the_model_ends_the_rest() {
    let mut builder = builder(&small().contents());
    (builder.options.sequences, builder.options.context) = (1, Some(1 << 20));
    let runtime = load(builder);
    let mut endless = runtime.run(repeating(usize::MAX)).unwrap();
    endless.next().unwrap();
    drop(endless);
    assert_eq!(answer(&runtime, repeating(2)).text, "xx");

    let unfinished = runtime.run(Request { choices: 2, ..repeating(usize::MAX) }).unwrap();
    drop(runtime);
    let endings = unfinished.flat_map(|update| update.events).filter(Event::is_last);
    assert!(matches!(Vec::from_iter(endings)[..], [Event::Failed(Error::Unloaded), Event::Failed(_)]));
}

#[test]
fn a_panic_on_the_worker_fails_every_request_and_hangs_none() {
    let runtime = load(builder(&small().contents()));
    let _ticket = runtime.submit(runtime.prepare(repeating(9)).unwrap(), |update| {
        assert!(update.is_last(), "planted");
    });
    for _ in 0..2 {
        let last = runtime.run(repeating(99)).unwrap().flat_map(|update| update.events).last();
        assert!(
            matches!(&last, Some(Event::Failed(Error::Internal(message))) if message == "planted"),
            "{last:?}"
        );
    }
}

#[test]
fn an_answer_that_breaks_its_schema_fails_and_one_that_fits_finishes() {
    let runtime = load(builder(&small().contents()));
    let ending = |schema: &str| {
        let grammar = Some(Grammar::JsonSchema(schema.parse().unwrap()));
        let response = runtime.run(Request { grammar, ..seeded(1) }).unwrap();
        response.flat_map(|update| update.events).last().unwrap()
    };
    let fits = ending(r#"{"const": 1, "not": {"const": 2}}"#);
    assert!(matches!(fits, Event::Finished { reason: Finish::EndToken, .. }), "{fits:?}");
    let breaks = ending(r#"{"const": 1, "not": {"const": 1}}"#);
    assert!(
        matches!(&breaks, Event::Failed(error) if error.to_string().contains("breaks #/not")),
        "{breaks:?}"
    );
}
