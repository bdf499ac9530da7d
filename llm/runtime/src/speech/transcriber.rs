//! A loaded model for speech, and one recording's way through it.

use std::sync::{Arc, Mutex, PoisonError};

use kvern_engine::SpeechEngine;
use kvern_media::{LogMel, Recording};
use kvern_models::{Config, Model};
use kvern_plan::Backend;
use kvern_quant::DType;
use kvern_text::{DecodeOptions, EncodeOptions};

use super::decoding::{Decoded, Decoder, LEAST_LOGPROB, likeliest, log_sum_exp};
use super::special::Special;
use super::windows::{Loudness, Phrase, Segment, TICK, last_pause, settle};
use crate::{Error, Options, memory};

/// The probability above which the model holds that nobody speaks.
const NO_SPEECH: f32 = 0.6;
/// The most that is read of a prompt's end. It has room for about 200 tokens.
const PROMPT_BYTES: usize = 16 << 10;

/// A model that transcribes, on a device. Threads may share it, and take turns by the window.
pub struct Transcriber {
    model: Arc<Model>,
    special: Special,
    mel: LogMel,
    engine: Mutex<SpeechEngine>,
}

/// How to transcribe.
#[derive(Clone, Debug, Default)]
pub struct Listening {
    /// The code of the language that is spoken, such as `de`. By default it is detected.
    pub language: Option<String>,
    /// Writes English, whatever is spoken.
    pub translate: bool,
    /// Text that the speech seems to follow, which sets the style and the spelling of names.
    pub prompt: String,
    /// From 0, which takes the likeliest tokens, to 1.
    pub temperature: f32,
}

/// A transcript under way. Each item is the segments of the next window, which may be none.
pub struct Transcription {
    transcriber: Arc<Transcriber>,
    /// `None` after an error.
    recording: Option<Recording>,
    /// Those from the start of the next window on.
    samples: Vec<f32>,
    /// The samples before those.
    done: usize,
    /// The tokens of a window's opening that come before its language.
    prompt: Vec<u32>,
    language: Option<u32>,
    task: u32,
    temperature: f32,
}

impl Transcriber {
    /// Loads the weights and plans the graphs.
    pub fn load(
        model: impl Into<Arc<Model>>,
        backend: &dyn Backend,
        cache_type: DType,
    ) -> Result<Arc<Self>, Error> {
        let model = model.into();
        let &Config { source_len, mel_bands, context_length, vocabulary, architecture, .. } = model.config();
        if !model.config().transcribes() {
            return Err(Error::Model(format!("this {architecture} model does not transcribe; Whisper does")));
        }
        if source_len * TICK < 2 * Recording::RATE
            || context_length < 16
            || vocabulary != model.tokenizer().len()
        {
            return Err(Error::Model(
                "the model's window, context or vocabulary is too small to transcribe with".into(),
            ));
        }
        let special = Special::find(model.tokenizer())?;
        let engine = Mutex::new(SpeechEngine::new(&model, backend, cache_type)?);
        Ok(Arc::new(Self { model, special, mel: LogMel::new(mel_bands), engine }))
    }

    /// The most memory that loading this model takes. Its encoder has a whole window in one step.
    pub fn bytes(model: &Model) -> u64 {
        let window = model.config().source_len;
        memory::engine_bytes(
            model,
            None,
            &Options { chunk: window, pool: Some(2 * window), ..Options::default() },
        )
    }

    /// The model's description and tokenizer.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Checks the settings. The work is done as the result is iterated.
    pub fn transcribe(
        self: &Arc<Self>,
        recording: Recording,
        listening: &Listening,
    ) -> Result<Transcription, Error> {
        let (special, &Listening { translate, temperature, .. }) = (&self.special, listening);
        if !(0.0..=1.0).contains(&temperature) {
            return Err(Error::Invalid(format!("the temperature is {temperature}, but must be from 0 to 1")));
        }
        Ok(Transcription {
            transcriber: self.clone(),
            recording: Some(recording),
            samples: Vec::new(),
            done: 0,
            prompt: self.prompt(&listening.prompt),
            language: listening.language.as_deref().map_or(Ok(None), |code| self.language(code))?,
            task: if translate { special.translate } else { special.transcribe },
            temperature,
        })
    }

    /// `None` stands for any language, or for the only one.
    fn language(&self, given: &str) -> Result<Option<u32>, Error> {
        // A region, as in pt-BR, makes no difference.
        let code = given.split(['-', '_']).next().unwrap_or(given).to_lowercase();
        let mut languages = self.special.languages.clone();
        if matches!(&*code, "" | "auto") || (languages.is_empty() && code == "en") {
            return Ok(None);
        }
        languages.find(|&token| self.code(token) == code).map(Some).ok_or_else(|| {
            let known = Vec::from_iter(self.special.languages.clone().map(|token| self.code(token)));
            let known = if known.is_empty() { "en".into() } else { known.join(", ") };
            Error::Invalid(format!("the model has no language {given:.20?}; its codes are {known}"))
        })
    }

    fn code(&self, language: u32) -> &str {
        self.model.tokenizer().spelling(language).unwrap_or_default().trim_matches(['<', '|', '>'])
    }

    /// The end of a prompt, which may take up half of the context, and the start of the transcript.
    fn prompt(&self, text: &str) -> Vec<u32> {
        let (special, text) =
            (&self.special, text[text.ceil_char_boundary(text.len().saturating_sub(PROMPT_BYTES))..].trim());
        if text.is_empty() {
            return vec![special.start];
        }
        let mut tokens = self.model.tokenizer().encode(&format!(" {text}"), EncodeOptions::default());
        tokens.retain(|&token| token < special.end);
        let kept = &tokens[tokens.len().saturating_sub(self.model.config().context_length / 2 - 1)..];
        [&[special.previous], kept, &[special.start]].concat()
    }
}

impl Transcription {
    /// The code of the language, once that is known.
    pub fn language(&self) -> Option<&str> {
        let Transcriber { special, .. } = &*self.transcriber;
        self.language
            .map(|token| self.transcriber.code(token))
            .or(special.languages.is_empty().then_some("en"))
    }

    /// How much of the recording has been transcribed.
    pub fn seconds_done(&self) -> f64 {
        seconds(self.done)
    }

    fn next_window(&mut self, recording: &mut Recording) -> Result<Option<Vec<Segment>>, Error> {
        let transcriber = self.transcriber.clone();
        let full_len = transcriber.model.config().source_len * TICK;
        recording.fill(&mut self.samples, full_len + 1).map_err(|error| Error::Invalid(error.to_string()))?;
        let is_last = self.samples.len() <= full_len;
        let len = if is_last { self.samples.len() } else { last_pause(&self.samples[..full_len]) };
        if len == 0 {
            return Ok(None);
        }
        let Some((decoded, no_speech)) = self.hear(len)? else {
            self.skip(len);
            return Ok(Some(Vec::new()));
        };
        let Decoded { tokens, mean_logprob, temperature, is_whole } = decoded;
        let (phrases, done) = settle(&tokens, &transcriber.special, len, is_last, is_whole);
        let segment = |Phrase { samples, tokens }| {
            let text = transcriber.model.tokenizer().decode(tokens, DecodeOptions::default());
            let [start, end] = [samples.start, samples.end].map(|sample| seconds(self.done + sample));
            Segment { start, end, text, tokens: tokens.into(), temperature, mean_logprob, no_speech }
        };
        let segments =
            phrases.into_iter().map(segment).filter(|segment| !segment.text.trim().is_empty()).collect();
        self.skip(done);
        Ok(Some(segments))
    }

    /// The tokens for the next `len` samples and the probability that they hold no speech, unless they surely hold none.
    fn hear(&mut self, len: usize) -> Result<Option<(Decoded, f32)>, Error> {
        let (Transcriber { model, special, mel, engine }, window) =
            (&*self.transcriber, &self.samples[..len]);
        let loudness = Loudness::of(window);
        if loudness.is_inaudible() {
            return Ok(None);
        }
        let spectrogram = mel.of(window, 2 * model.config().source_len);
        let engine = &mut *engine.lock().unwrap_or_else(PoisonError::into_inner);
        engine.listen(&spectrogram)?;

        let logits = engine.logits(&[special.start])?;
        let no_speech = (logits[special.no_speech as usize] - log_sum_exp(logits)).exp();
        if no_speech > NO_SPEECH && loudness.is_like_noise() {
            return Ok(None);
        }
        let (mut opening, mut language) = (self.prompt.clone(), self.language);
        if !special.languages.is_empty() {
            let scores = &logits[special.languages.start as usize..special.languages.end as usize];
            let detected = special.languages.start + likeliest(scores);
            opening.extend([*language.get_or_insert(detected), self.task]);
        }
        let (suppressed, context) = (model.tokenizer().suppressed(), model.config().context_length);
        let decoded = Decoder { engine, special, suppressed, context }.decode(&opening, self.temperature)?;
        if no_speech > NO_SPEECH && decoded.mean_logprob < LEAST_LOGPROB {
            return Ok(None);
        }
        self.language = language;
        Ok(Some((decoded, no_speech)))
    }

    fn skip(&mut self, samples: usize) {
        self.samples.drain(..samples);
        self.done += samples;
    }
}

impl Iterator for Transcription {
    type Item = Result<Vec<Segment>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut recording = self.recording.take()?;
        let window = self.next_window(&mut recording);
        self.recording = window.is_ok().then_some(recording);
        window.transpose()
    }
}

fn seconds(samples: usize) -> f64 {
    samples as f64 / Recording::RATE as f64
}
