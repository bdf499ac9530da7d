//! How far an answer has come in its grammar, and which tokens may follow.

use std::fmt;
use std::sync::Arc;

use llguidance::toktrie::SimpleVob;
use llguidance::{CancellationHandle, Matcher};

use crate::Error;
use crate::allowance::Allowance;
use crate::runaway::Runaway;
use crate::trigger::{Missed, Watch};
use crate::validator::Validator;
use crate::vocabulary::{Vocabulary, reason};

/// llguidance renews its budget of work only for a whole mask, so one is due after this many tokens.
const TOKENS_PER_MASK: usize = 64;

/// A compiled grammar and a place in it. A clone goes on by itself.
pub struct Constraint {
    matcher: Box<Matcher>,
    vocabulary: Arc<Vocabulary>,
    /// The decoder will drop a space at the start of the next text, so the grammar must not see it.
    skips_space: bool,
    tokens_since_mask: usize,
    allowance: Allowance,
    /// Each checks what the rule of its name captures.
    validators: Arc<[(String, Validator)]>,
    /// `None` if the grammar is not of JSON.
    runaway: Option<Runaway>,
    /// What a lazy grammar still waits for.
    watch: Option<Box<Watch>>,
}

impl Clone for Constraint {
    fn clone(&self) -> Self {
        // A plain clone would share the lexer, with its lock and its budget.
        Self {
            matcher: Box::new(self.matcher.deep_clone()),
            vocabulary: self.vocabulary.clone(),
            allowance: self.allowance.clone(),
            validators: self.validators.clone(),
            runaway: self.runaway.clone(),
            watch: self.watch.clone(),
            ..*self
        }
    }
}

impl Constraint {
    /// Fails if no text can start.
    pub(crate) fn new(
        matcher: Matcher,
        vocabulary: Arc<Vocabulary>,
        validators: Vec<(String, Validator)>,
        starts_text: bool,
        is_json: bool,
    ) -> Result<Self, Error> {
        let skips_space = starts_text && vocabulary.drops_space;
        let mut constraint = Self {
            matcher: Box::new(matcher),
            vocabulary,
            skips_space,
            tokens_since_mask: 0,
            allowance: Allowance::FIRST,
            validators: validators.into(),
            runaway: is_json.then(Runaway::default),
            watch: None,
        };
        constraint.mask()?;
        // It may wait in a queue, or only be cloned, so it lets its thread go.
        constraint.allowance = Allowance::FULL;
        Ok(constraint)
    }

    pub(crate) fn waiting_for(self, watch: Watch) -> Self {
        Self { watch: Some(Box::new(watch)), ..self }
    }

    /// False while a lazy grammar waits for its trigger. Any token may then be given to [`advance`](Self::advance).
    pub fn is_triggered(&self) -> bool {
        self.watch.is_none()
    }

    /// Whether the next token must be chosen with a [`mask`](Self::mask).
    pub fn needs_mask(&self) -> bool {
        self.tokens_since_mask >= TOKENS_PER_MASK
    }

    /// The tokens that end generation, if the text is complete.
    pub fn endings(&mut self) -> Result<&[u32], Error> {
        Ok(if self.matcher.is_accepting().map_err(failure)? { &self.vocabulary.endings } else { &[] })
    }

    /// Whether `token` may come next.
    pub fn allows(&mut self, token: u32) -> Result<bool, Error> {
        if self.vocabulary.endings.contains(&token) {
            return Ok(self.endings()?.contains(&token));
        }
        if token >= self.vocabulary.len() || self.runs_away(token) {
            return Ok(false);
        }
        let unspaced = self.without_space(token);
        let tokens = unspaced.as_deref().unwrap_or(std::slice::from_ref(&token));
        Ok(self.matcher.validate_tokens(tokens).map_err(failure)? == tokens.len())
    }

    /// Every token that it [`allows`](Self::allows).
    pub fn mask(&mut self) -> Result<SimpleVob, Error> {
        let vocabulary = self.vocabulary.clone();
        self.tokens_since_mask = 0;
        let handle = self.matcher.cancellation_handle();
        let cancel = move || handle.iter().for_each(CancellationHandle::cancel);
        let mut mask =
            self.allowance.spend(|| self.matcher.compute_mask_or_eos(), cancel).map_err(failure)?;
        mask.disallow_token(vocabulary.len());
        let first = 0..if self.skips_space { vocabulary.len() } else { 0 };
        let spaced = first.filter(|&token| vocabulary.trie().token(token).starts_with(b" "));
        for token in spaced.chain(vocabulary.endings.iter().copied()) {
            mask.set(token as usize, self.allows(token)?);
        }
        if self.runaway.as_ref().is_some_and(Runaway::forbids_any) {
            let mut narrowed = mask.clone();
            mask.iter_set_entries(|token| narrowed.set(token, !self.runs_away(token as u32)));
            if !narrowed.is_zero() {
                return Ok(narrowed);
            }
            // The grammar leaves no other way.
            self.runaway.iter_mut().for_each(Runaway::lift);
        }
        Ok(mask)
    }

    fn runs_away(&self, token: u32) -> bool {
        self.runaway.as_ref().is_some_and(|runaway| runaway.forbids(self.vocabulary.trie().token(token)))
    }

    /// Moves past a token that it allows. After an ending, there may be a [`validation`](Self::validation) to run.
    pub fn advance(&mut self, token: u32) -> Result<(), Error> {
        if let Some(watch) = &mut self.watch {
            let Some(missed) = watch.push(token) else { return Ok(()) };
            self.watch = None;
            return missed.into_iter().try_for_each(|piece| self.catch_up(piece));
        }
        if self.vocabulary.endings.contains(&token) {
            // A rule is captured only once something follows it.
            if !self.validators.is_empty() {
                self.matcher.try_consume_tokens(&[token]).map_err(failure)?;
            }
            return Ok(());
        }
        let unspaced = self.without_space(token);
        self.skips_space &= self.vocabulary.trie().token(token).is_empty();
        self.tokens_since_mask += 1;
        self.allowance.earn();
        self.matcher.consume_tokens(unspaced.as_deref().unwrap_or(&[token])).map_err(failure)?;
        let Self { matcher, vocabulary, runaway: Some(runaway), .. } = self else { return Ok(()) };
        let (trie, is_complete) = (vocabulary.trie(), matcher.is_accepting().map_err(failure)?);
        runaway.push(trie.token(token), is_complete, |text| {
            let tokens = trie.greedy_tokenize(text);
            !tokens.is_empty() && matcher.validate_tokens(&tokens).is_ok_and(|taken| taken == tokens.len())
        });
        Ok(())
    }

    /// A grammar may name a control token, or only spell its text.
    fn catch_up(&mut self, (text, token): Missed) -> Result<(), Error> {
        let tokens = match token {
            Some(token) if self.allows(token)? => vec![token],
            _ => self.vocabulary.trie().greedy_tokenize(&text),
        };
        for token in tokens {
            if !self.allows(token)? {
                return Err(Error("it does not allow the text that triggered it".into()));
            }
            self.advance(token)?;
        }
        Ok(())
    }

    /// What remains to be checked of an answer that has ended, if its grammar could not enforce all of a schema.
    pub fn validation(&self) -> Option<Validation> {
        let captures = (!self.validators.is_empty()).then(|| self.matcher.captures().to_vec())?;
        Some(Validation { validators: self.validators.clone(), captures })
    }

    /// Tokens that spell the rest of `token`, if it starts with a space that the decoder will drop.
    fn without_space(&self, token: u32) -> Option<Vec<u32>> {
        let trie = self.vocabulary.trie();
        let rest = trie.token(token).strip_prefix(b" ").filter(|_| self.skips_space)?;
        Some(trie.greedy_tokenize(rest))
    }
}

/// The check of a finished answer against its schema. It can take half a second, so the caller chooses its thread.
pub struct Validation {
    validators: Arc<[(String, Validator)]>,
    /// The name and text of each rule that was captured.
    captures: Vec<(String, Vec<u8>)>,
}

impl Validation {
    /// Says how the answer breaks its schema, if it does.
    pub fn run(&self) -> Result<(), Error> {
        for (rule, json) in &self.captures {
            let mut validators = self.validators.iter().filter(|(name, _)| name == rule);
            validators.try_for_each(|(_, validator)| validator.check(json)).map_err(Error)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Validation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Validation").finish_non_exhaustive()
    }
}

fn failure(error: impl fmt::Display) -> Error {
    Error(reason(error))
}
