//! OpenAI's completions, which can also score a prompt.

use kvern_runtime::Score;
use kvern_text::{DecodeOptions, Detokenizer, Tokenizer};
use serde_json::{Value, json};

use super::openai::{Envelope, finish_reason, token_text};
use crate::Result;
use crate::answer::{Answer, BlockKind, Delta};
use crate::controls::{Controls, top_len};
use crate::fields::Fields;
use crate::models::Lease;
use crate::prompts::prompts;
use crate::reply::{Frames, Protocol};

pub struct Completions {
    envelope: Envelope,
    echoes: bool,
    has_logprobs: bool,
    /// For each choice that has begun to be sent.
    cursors: Vec<Option<Cursor>>,
}

/// Follows the tokens of a prompt and its answer, to know where in their text each begins.
#[derive(Clone)]
struct Cursor {
    decoder: Detokenizer,
    characters: usize,
}

impl Protocol for Completions {
    fn read(fields: &mut Fields, service: &Lease) -> Result<(Controls, Self)> {
        let mut controls = Controls::read(fields, service)?;
        controls.read_choices(fields)?;
        controls.request.logprobs = top_len(fields.take("logprobs").filter(|field| field.value != false))?;
        controls.request.prompt_logprobs = fields.get_or_default("echo")?;
        fields.refuse("best_of", controls.request.choices)?;
        fields.refuse("add_special_tokens", true)?;
        let envelope = Envelope::read(fields, "cmpl", ["text_completion"; 2])?;
        let (echoes, has_logprobs) = (controls.request.prompt_logprobs, controls.request.logprobs.is_some());
        let input = prompts(fields.need("prompt")?, service)?;
        Ok((controls.with_input(input), Self { envelope, echoes, has_logprobs, cursors: Vec::new() }))
    }

    fn whole(&mut self, answer: &Answer) -> Value {
        let choices = answer.choices.iter().enumerate();
        let choices = choices.map(|(index, choice)| {
            self.piece(answer, index, &choice.joined(&BlockKind::Text), &choice.scores)
        });
        let choices = choices.collect();
        self.envelope.whole(answer, choices)
    }

    fn update(&mut self, answer: &Answer, delta: &Delta, out: &mut Frames) {
        let choice = &answer.choices[delta.choice];
        let (text, scores) = (delta.text(), choice.scores.get(delta.tokens.clone()).unwrap_or_default());
        if !text.is_empty() || !scores.is_empty() || choice.ending().is_some() {
            let piece = self.piece(answer, delta.choice, &text, scores);
            self.envelope.send(answer, piece, out);
        }
    }

    fn keep_alive(&mut self, answer: &Answer, out: &mut Frames) {
        let piece = json!({ "index": answer.first_unfinished(), "text": "", "logprobs": null, "finish_reason": null });
        self.envelope.send(answer, piece, out);
    }

    fn end(&mut self, answer: &Answer, out: &mut Frames) {
        self.envelope.end(answer, out);
    }
}

impl Completions {
    /// The next text and scores of a choice. Its first piece brings the prompt, if that is echoed.
    fn piece(&mut self, answer: &Answer, index: usize, text: &str, scores: &[Score]) -> Value {
        let (tokenizer, choice) = (answer.service.tokenizer(), &answer.choices[index]);
        let (mut echo, mut columns) = (String::new(), Columns::default());
        self.cursors.resize(answer.choices.len(), None);
        let cursor = self.cursors[index].get_or_insert_with(|| {
            let decoder = Detokenizer::new(DecodeOptions::WHOLE);
            let mut cursor = Cursor { decoder, characters: 0 };
            for (position, &token) in answer.prompt_of(index).iter().enumerate() {
                let score = position.checked_sub(1).and_then(|position| choice.prompt_scores.get(position));
                if self.echoes && self.has_logprobs {
                    columns.add(tokenizer, token, score, cursor.characters);
                }
                // The BOS that a tokenizer adds was no part of the text.
                if position > 0 || !tokenizer.adds_bos() || Some(token) != tokenizer.bos() {
                    echo += &cursor.pass(tokenizer, token);
                }
            }
            Cursor { decoder: Detokenizer::default(), ..cursor }
        });
        for score in scores {
            columns.add(tokenizer, score.actual.token, Some(score), cursor.characters);
            cursor.pass(tokenizer, score.actual.token);
        }
        let text = if self.echoes { echo + text } else { text.into() };
        let logprobs = self.has_logprobs.then_some(columns);
        json!({ "index": index, "text": text, "logprobs": logprobs, "finish_reason": finish_reason(choice) })
    }
}

impl Cursor {
    fn pass(&mut self, tokenizer: &Tokenizer, token: u32) -> String {
        let text = self.decoder.push(tokenizer, token);
        self.characters += text.chars().count();
        text
    }
}

#[derive(Default, serde::Serialize)]
struct Columns {
    tokens: Vec<String>,
    token_logprobs: Vec<Option<f32>>,
    top_logprobs: Vec<Option<Value>>,
    text_offset: Vec<usize>,
}

impl Columns {
    fn add(&mut self, tokenizer: &Tokenizer, token: u32, score: Option<&Score>, offset: usize) {
        let top = |score: &Score| {
            let mut top = serde_json::Map::new();
            // Of two tokens with one text, the likelier stays.
            for each in score.top.iter().chain([&score.actual]) {
                top.entry(token_text(tokenizer, each.token)).or_insert(each.logprob.into());
            }
            top.into()
        };
        self.tokens.push(token_text(tokenizer, token));
        self.token_logprobs.push(score.map(|score| score.actual.logprob));
        self.top_logprobs.push(score.map(top));
        self.text_offset.push(offset);
    }
}
