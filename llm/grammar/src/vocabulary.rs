//! A tokenizer's vocabulary as llguidance sees it, and the limits under which that works.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use kvern_text::{DecodeOptions, Tokenizer};
use llguidance::api::{ParserLimits, TopLevelGrammar};
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Cancelled, Matcher, ParserFactory};

use crate::Refusable;

pub(crate) struct Vocabulary {
    factory: ParserFactory,
    /// The tokens that end generation.
    pub endings: Vec<u32>,
    /// The tokens that can mark structure: control tokens, and text in brackets such as `<think>`.
    markers: HashMap<Vec<u8>, u32>,
    /// Whether a space at the start of a text is dropped.
    pub drops_space: bool,
}

impl Vocabulary {
    pub fn new(tokenizer: &Tokenizer) -> Refusable<Self> {
        let ids = 0..tokenizer.len() as u32;
        let mut markers = HashMap::new();
        let mut words = Vec::new();
        for id in ids.clone() {
            let bytes = tokenizer.token_bytes(id);
            if tokenizer.is_control(id) || matches!(*bytes, [b'<', _, .., b'>'] | [b'[', _, .., b']']) {
                markers.insert(bytes.clone(), id);
            }
            // A token with no bytes matches only by its id. llguidance reserves 0xFF, which UTF-8 never holds.
            let is_text =
                !tokenizer.is_control(id) && !tokenizer.ends_generation(id) && !bytes.contains(&0xff);
            words.push(if is_text { bytes } else { Vec::new() });
        }
        let spaced = words.iter().position(|word| word.starts_with(b" "));
        let first = DecodeOptions { starts_text: true, ..DecodeOptions::default() };
        let drops_space = spaced.is_some_and(|id| {
            let decode = |options| tokenizer.decode(&[id as u32], options);
            decode(first) != decode(DecodeOptions::default())
        });

        // llguidance needs an end token, and a vocabulary may have none. This one is never sampled.
        words.push(Vec::new());
        let trie = TokTrie::from(&TokRxInfo::new(ids.end + 1, ids.end), &words);
        let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&tokens).map_err(reason)?;
        *factory.quiet().limits_mut() = limits();
        let endings = ids.filter(|&id| tokenizer.ends_generation(id)).collect();
        Ok(Self { factory, endings, markers, drops_space })
    }

    /// The number of the tokenizer's tokens.
    pub fn len(&self) -> u32 {
        self.trie().eos_token()
    }

    pub fn trie(&self) -> &TokTrie {
        self.factory.tok_env().tok_trie()
    }

    /// The token that is spelled as all of `text`, if it can mark structure.
    pub fn marker(&self, text: &str) -> Option<u32> {
        self.markers.get(text.as_bytes()).copied()
    }

    pub fn matcher(&self, lark: String) -> Refusable<Matcher> {
        let parser = self.factory.create_parser(TopLevelGrammar::from_lark(lark)).map_err(reason)?;
        Ok(Matcher::new(Ok(parser)).into_cancellable())
    }
}

/// These bound the work of compiling and of each token. A grammar that passes one is refused, or ends its answer.
pub(crate) fn limits() -> ParserLimits {
    ParserLimits {
        max_items_in_row: 4000,
        step_max_items: 2_000_000,
        step_lexer_fuel: 2_000_000,
        precompute_large_lexemes: false,
        verbose_errors: false,
        ..ParserLimits::default()
    }
}

/// An error of llguidance in one line, without what concerns only the Lark form.
pub(crate) fn reason(error: impl Display) -> String {
    let error = error.to_string();
    let said = |phrase| error.contains(phrase);
    if said("NoExtensionBias") {
        return "it leads to a point from which no token can go on".into();
    }
    if said("Current row has") {
        return format!("more than {} of its rules apply at one point", limits().max_items_in_row);
    }
    if error == Cancelled.to_string() {
        return "it is so ambiguous that choosing a token takes too long".into();
    }
    if said("coerce_one_of") {
        return "oneOf is enforced only where its choices plainly exclude one another; use anyOf".into();
    }
    if said("panic: ") {
        return format!("it is too large or too complex ({})", error.lines().next().unwrap_or_default());
    }
    let mut cause = error.rsplit("failed to compile JSON schema: ").next().unwrap_or_default();
    while let Some((_, rest)) = cause.strip_prefix("at ").and_then(|place| place.split_once("): ")) {
        cause = rest;
    }
    let is_source = |line: &str| line.trim_start().trim_start_matches(char::is_numeric).starts_with(" |");
    let lines = cause.lines().take_while(|line| !is_source(line) && !line.starts_with('<'));
    lines.map(str::trim).filter(|line| !line.trim_matches('^').is_empty()).collect::<Vec<_>>().join(" ")
}
