//! How a constraint meets the sampler and the vocabulary.

use std::collections::BTreeSet;

use kvern_engine::{Error, Sampling};
use kvern_files::Strings;
use kvern_text::{AnswerFormat, ChatOptions, DecodeOptions, Detokenizer};

use crate::{CONTROL, Fixture, NORMAL, gbnf};

const ENDINGS: [u32; 2] = [0, 2];

fn byte(byte: u8) -> u32 {
    3 + u32::from(byte)
}

#[test]
fn any_ending_ends_a_complete_text_and_none_an_incomplete_one() {
    let fixture = Fixture::new();
    let constraint = fixture.compile(&gbnf("root ::= [x]+"));
    for (ending, top_k) in ENDINGS.into_iter().flat_map(|ending| [(ending, 0), (ending, 1)]) {
        let mut sampler = fixture.sampler(&constraint, Sampling { top_k, ..Sampling::default() });
        let tokens = [(); 2].map(|()| sampler.sample(&fixture.wanting(ending), &[]).unwrap());
        assert_eq!(tokens, [byte(b'x'), ending]);
    }
}

#[test]
fn ignoring_endings_lasts_until_the_grammar_is_finished() {
    let fixture = Fixture::new();
    let constraint = fixture.compile(&gbnf("root ::= [x]{0,2}"));
    let mut sampler = fixture.sampler(&constraint, Sampling { ignore_eos: true, ..Sampling::default() });
    let tokens = [(); 3].map(|()| sampler.sample(&fixture.wanting(2), &[]).unwrap());
    assert_eq!(tokens, [byte(b'x'), byte(b'x'), 2]);

    let banned = Sampling { logit_bias: vec![(byte(b'x'), f32::NEG_INFINITY)], ..Sampling::default() };
    let mut sampler = fixture.sampler(&fixture.compile(&gbnf("root ::= [x]")), banned);
    assert!(matches!(sampler.sample(&fixture.wanting(2), &[]), Err(Error::NothingToSample)));
}

#[test]
fn top_k_counts_only_allowed_tokens() {
    let fixture = Fixture::new();
    // Higher ids are a little likelier, so the first grammar is decided by the best few, and the second by a mask.
    let logits: Vec<f32> = (0..fixture.model.config().vocabulary)
        .map(|id| if id <= byte(b'z') as usize { id as f32 / 100.0 } else { 0.0 })
        .collect();
    for (source, expected) in [("root ::= [^zx]*", b"vwy"), ("root ::= [0-9]*", b"789")] {
        let sampling = Sampling { top_k: 3, seed: Some(0), ..Sampling::default() };
        let mut sampler = fixture.sampler(&fixture.compile(&gbnf(source)), sampling);
        let drawn: BTreeSet<u32> = (0..200).map(|_| sampler.sample(&logits, &[]).unwrap()).collect();
        assert_eq!(drawn, expected.map(byte).into());
        sampler.constrain(None);
        assert_eq!(sampler.sample(&fixture.wanting(byte(b'z')), &[]).unwrap(), byte(b'z'));
    }
}

#[test]
fn a_model_may_have_more_or_fewer_logits_than_tokens() {
    // The last token of the vocabulary is an ending, for which the shorter row has no logit.
    let fixture = Fixture::with(&["<|eot_id|>"], CONTROL);
    let constraint = fixture.compile(&gbnf("root ::= [x]"));
    for (rows, top_k) in [(267, 0), (267, 1), (400, 0), (400, 1)] {
        let logits: Vec<f32> = (0..rows).map(|id| id as f32).collect();
        let mut sampler = fixture.sampler(&constraint, Sampling { top_k, min_p: 1.0, ..Sampling::default() });
        let tokens = [(); 2].map(|()| sampler.sample(&logits, &[]).unwrap());
        assert_eq!(tokens, [byte(b'x'), if rows == 267 { 2 } else { 267 }]);
    }
}

#[test]
fn the_first_space_that_the_decoder_drops_does_not_count() {
    let pieces = ["▁", "▁a", "▁▁", "▁▁a", "▁b"];
    let fixture = Fixture::edited(|metadata| {
        let bytes = (0..256).map(|byte| format!("<0x{byte:02X}>"));
        let tokens: Strings = ["<unk>", "<s>", "</s>"]
            .map(String::from)
            .into_iter()
            .chain(bytes)
            .chain(pieces.map(String::from))
            .collect();
        metadata.insert("tokenizer.ggml.model", "llama");
        metadata.insert("tokenizer.ggml.scores", vec![0.0_f32; tokens.len()]);
        metadata.insert("tokenizer.ggml.tokens", tokens);
        metadata.insert("tokenizer.ggml.token_type", [&[CONTROL; 3][..], &[6; 256], &[NORMAL; 5]].concat());
    });
    let spaced_a = 260;
    for text in ["a b", " a b"] {
        let grammar = gbnf(&format!("root ::= {text:?}"));
        let answer =
            fixture.compiler().for_answer(&AnswerFormat::default(), &ChatOptions::default(), Some(&grammar));
        for (constraint, starts_text) in
            [(answer.unwrap().unwrap(), true), (fixture.compile(&grammar), false)]
        {
            for seed in 0..40 {
                let decoder = Detokenizer::new(DecodeOptions { starts_text, show_control: false });
                assert_eq!(fixture.decode(decoder, &fixture.random_tokens(&constraint, seed)), text);
            }
            assert_eq!(fixture.accepts_tokens(&constraint, &[spaced_a, 263]), starts_text == (text == "a b"));
        }
    }
}

#[test]
fn a_grammar_that_grows_too_ambiguous_ends_its_answer() {
    let fixture = Fixture::with(&[&"a".repeat(64)], NORMAL);
    let mut sampler = fixture.sampler(&fixture.compile(&gbnf("root ::= root root | .")), Sampling::default());
    let logits = fixture.wanting(267);
    let failure = (0..100).find_map(|_| sampler.sample(&logits, &[]).err());
    assert!(matches!(failure, Some(Error::Grammar(reason)) if reason.0.contains("ambiguous")));
}
