//! From a request to the scheduler's jobs. This is the one place where a prompt is prepared.

mod infill;
pub(crate) mod modelfile;
mod passages;
mod pictures;
mod prompts;
mod turns;

use kvern_base::log;
use kvern_engine::{Decoding, Job, Prompt, Sampler};
use kvern_grammar::Compiler;
use kvern_text::{AnswerFormat, DecodeOptions, Detokenizer, EncodeOptions, Start, StopFilter};

use crate::limits::{self, MAX_ANSWERS, check_count};
use crate::output::{AnswerStream, Output};
use crate::{CacheUse, Error, Input, Pooler, Request};
pub(crate) use pictures::Vision;
pub(crate) use prompts::{Prompter, Template};

/// A request that has passed every check, ready for [`Runtime::submit`](crate::Runtime::submit).
pub struct Prepared {
    prompts: Vec<Prompt>,
    /// The results of each prompt.
    choices: usize,
    first_turn: usize,
    plan: Plan,
    output: Output,
}

/// What the jobs of a request have in common.
enum Plan {
    Generate { decoding: Box<Decoding>, settled: Option<usize>, cache: CacheUse },
    Pool(Pooler),
}

impl Prepared {
    /// The tokens of each prompt or passage.
    pub fn prompts(&self) -> impl ExactSizeIterator<Item = &[u32]> {
        self.prompts.iter().map(|prompt| &prompt.tokens[..])
    }

    /// If the conversation [lost its oldest turns](Request::drops_turns), the index of the first that it kept. Otherwise 0.
    pub fn first_turn(&self) -> usize {
        self.first_turn
    }

    /// How many results it will have.
    pub fn results(&self) -> usize {
        self.prompts.len() * self.choices
    }

    /// The job for each result, and what turns its output into events.
    pub(crate) fn into_jobs(self) -> Vec<(Job, Output)> {
        let mut jobs = Vec::with_capacity(self.results());
        for prompt in self.prompts {
            for (choice, prompt) in std::iter::repeat_n(prompt, self.choices).enumerate() {
                let job = match &self.plan {
                    Plan::Generate { decoding, settled, cache } => {
                        let decoding = Decoding { sampler: decoding.sampler.fork(choice), ..**decoding };
                        Job { settled: *settled, cache: *cache, ..Job::generate(prompt, decoding) }
                    }
                    Plan::Pool(pooler) => Job::pool(prompt, *pooler),
                };
                jobs.push((job, self.output.clone()));
            }
        }
        jobs
    }
}

/// All that is needed of a model to prepare its requests, on any thread.
pub(crate) struct Preparer {
    pub prompter: Prompter,
    pub compiler: Compiler,
    /// `None` if the model generates.
    pub pooler: Option<Pooler>,
}

impl Preparer {
    pub fn prepare(&self, mut request: Request) -> Result<Prepared, Error> {
        let tokenizer = self.prompter.model.tokenizer();
        match (&request.input, self.pooler) {
            (Input::Pool(pool), Some(pooler)) => return passages::prepare(&self.prompter, pool, pooler),
            (Input::Pool(_), None) => {
                return Err(Error::Unsupported("the model was loaded to generate text"));
            }
            (_, Some(_)) => return Err(Error::Unsupported("the model was loaded to embed or rank text")),
            _ => {}
        }
        modelfile::end_answers(&self.prompter.modelfile.parameters, &mut request);
        limits::check_settings(&request)?;
        let mut sampler = Sampler::new(request.sampling, &self.prompter.model)?;

        // Only a chat has a format, and an answer that starts a text.
        let mut format = AnswerFormat::default();
        let mut decode = DecodeOptions { show_control: request.show_control, starts_text: false };
        let (mut settled, mut reasoning_budget, mut shown) = (None, None, Vec::new());
        let (mut images, mut first_turn) = (Vec::new(), 0);
        let prompts = match &request.input {
            Input::Chat(chat) => {
                let prompt;
                (prompt, first_turn) = match request.drops_turns {
                    true => turns::fitted(&self.prompter, chat, request.max_tokens)?,
                    false => (self.prompter.chat(chat)?, 0),
                };
                (format, images) = (prompt.format, prompt.images);
                decode.starts_text = format.start != Start::Content;
                settled = Some(prompt.settled);
                reasoning_budget = chat.options.reasoning_budget;
                vec![prompt.tokens]
            }
            Input::Prompts(texts) if texts.is_empty() => vec![Vec::new()],
            Input::Prompts(texts) => {
                check_count("answers", texts.len() * request.choices, MAX_ANSWERS)?;
                let options = EncodeOptions { add_bos: true, parse_special: true };
                texts.iter().map(|text| self.prompter.text(text, options)).collect::<Result<_, _>>()?
            }
            Input::Infill(infill) => {
                let tokens;
                (tokens, shown) = infill::prompt(&self.prompter, infill)?;
                request.stop.extend(shown.iter().filter_map(|&id| tokenizer.spelling(id)).map(String::from));
                vec![tokens]
            }
            Input::Pool(_) => unreachable!("passages were prepared above"),
        };
        prompts.iter().try_for_each(|tokens| self.prompter.check(tokens))?;
        let mut media = Vec::new();
        if let Some(vision) = &self.prompter.vision {
            vision.check(&images, &request.cache_salt)?;
            media = vision.spans(&self.prompter.model, &prompts[0], &images)?;
        }

        sampler.constrain(match (&request.input, request.grammar.as_ref(), &request.triggers[..]) {
            (Input::Chat(chat), Some(_), [_, ..]) if !chat.options.tools.is_empty() => {
                return Err(Error::Invalid("a lazy grammar cannot go with tools".into()));
            }
            (_, Some(grammar), triggers @ [_, ..]) => Some(self.compiler.compile_lazy(grammar, triggers)?),
            (Input::Chat(chat), grammar, _) => self.compiler.for_answer(&format, &chat.options, grammar)?,
            (_, grammar, _) => grammar.map(|grammar| self.compiler.compile(grammar)).transpose()?,
        });
        for tokens in &prompts {
            log::debug!("prompt: {:?}", tokenizer.decode(tokens, DecodeOptions::WHOLE));
        }

        let detokenizer = Detokenizer::new(decode).showing(shown).showing(request.shown_tokens);
        let stop = StopFilter::new(request.stop);
        let answer = AnswerStream::new(&format, reasoning_budget, detokenizer, stop, tokenizer.clone());
        let decoding = Decoding {
            sampler,
            max_tokens: request.max_tokens,
            logprobs: request.logprobs,
            scores_prompt: request.prompt_logprobs,
        };
        let adapter_scales = self.adapter_scales(request.adapter_scales)?;
        let shared = Prompt { media, salt: request.cache_salt, adapter_scales, ..Prompt::default() };
        Ok(Prepared {
            prompts: prompts.into_iter().map(|tokens| Prompt { tokens, ..shared.clone() }).collect(),
            choices: request.choices,
            first_turn,
            plan: Plan::Generate { decoding: Box::new(decoding), settled, cache: request.cache },
            output: Output::Answer(Box::new(answer)),
        })
    }

    /// The defaults are spelled one way, so that all requests that have them share the prefix cache.
    fn adapter_scales(&self, given: Vec<f32>) -> Result<Vec<f32>, Error> {
        let adapters = self.prompter.model.adapters();
        if given.is_empty() || adapters.iter().map(|adapter| &adapter.scale).eq(&given) {
            return Ok(Vec::new());
        }
        if given.len() != adapters.len() || !given.iter().all(|scale| scale.is_finite()) {
            let count = adapters.len();
            return Err(Error::Invalid(format!(
                "the model has {count} adapters, and {given:?} is not a scale for each"
            )));
        }
        Ok(given)
    }
}
