//! Grammars, and JSON schemas. One that compiles is followed for some tokens.

use std::sync::LazyLock;

use kvern_engine::{Sampler, Sampling};
use kvern_grammar::{Compiler, Grammar};

use super::{MODEL, listed};

static COMPILER: LazyLock<Compiler> = LazyLock::new(|| Compiler::new(MODEL.tokenizer().clone()));

pub fn run(input: &[u8]) -> bool {
    let gbnf = |_| Grammar::Gbnf(String::from_utf8_lossy(input).into());
    let grammar = serde_json::from_slice(input).map_or_else(gbnf, Grammar::JsonSchema);
    let Ok(constraint) = COMPILER.compile(&grammar) else { return false };
    let mut sampler = Sampler::new(Sampling { seed: Some(1), ..Sampling::default() }, &MODEL).unwrap();
    sampler.constrain(Some(constraint));
    let logits = vec![0.0; MODEL.config().vocabulary];
    for _ in 0..4 {
        match sampler.sample(&logits, &[]) {
            Ok(token) if MODEL.tokenizer().ends_generation(token) => break,
            Ok(_) => {}
            Err(_) => return false,
        }
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    listed(include_str!("../../seeds/grammars.json"))
}
