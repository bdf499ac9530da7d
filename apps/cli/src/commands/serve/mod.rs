//! `kvern serve`: answers HTTP requests.

mod network;
mod pool;

use clap::Args;
use kvern_base::log;
use kvern_engine::{Compiler, Embedder, Options, Recipe, Sampler, Sampling};
use kvern_models::{Model, Pooling};
use kvern_plan::Profile;
use kvern_server::{Offer, Worker};
use kvern_text::ChatTemplate;

use crate::flags::values::{Limit, count, limit, positive};
use crate::flags::{
    ComputeFlags, ContextFlag, DraftFlags, GrammarFlags, ModelFlags, PoolingFlags, ProfileFlag,
    SamplingFlags, TemplateFlags,
};
use crate::outcome::{Failure, Result};
use network::NetworkFlags;

const EXAMPLE: &str = "Example:
  kvern serve HuggingFaceTB/SmolLM2-135M-Instruct    # then open http://127.0.0.1:8080";

const SEQUENCES: usize = 16;
/// The fewest rows of logits in a step, so that a prompt is scored at the speed that it is read.
const OUTPUTS: usize = 64;

/// Serve OpenAI's, Anthropic's and llama.cpp's routes, and a chat page
#[derive(Args)]
#[command(after_help = EXAMPLE)]
// A request usually brings its own constraint.
#[command(mut_args = |arg| if arg.get_help_heading() == Some("Constraints") { arg.hide(true) } else { arg })]
pub struct Serve {
    #[command(flatten)]
    model: ModelFlags,
    /// What replies call the model
    #[arg(short, long, value_name = "NAME")]
    alias: Option<String>,
    #[command(flatten)]
    network: NetworkFlags,
    #[command(flatten, next_help_heading = "Capacity")]
    context: ContextFlag,
    /// Tokens cached over all sequences [default: from free memory]
    #[arg(long, value_name = "N", value_parser = positive)]
    kv_pool: Option<usize>,
    /// Memory for checkpoints of sliding and recurrent layers [-cram]
    #[arg(long, alias = "cram", value_name = "MIB", value_parser = limit, hide = true)]
    cache_ram: Option<Limit>,
    /// Answers computed at once [default: 16] [-np]
    #[arg(long, alias = "np", value_name = "N", value_parser = limit)]
    parallel: Option<Limit>,
    /// Answers that may wait; more get 429
    #[arg(long, value_name = "N", value_parser = count, default_value_t = 256)]
    max_queue: usize,
    /// The most tokens in any answer; -1 is no limit
    #[arg(short = 'n', long, alias = "n-predict", value_name = "N", value_parser = limit)]
    predict: Option<Limit>,
    /// Serve embeddings, and no text, from a model that could generate
    #[arg(long, alias = "embedding", help_heading = "Embeddings")]
    embeddings: bool,
    #[command(flatten, next_help_heading = "Embeddings")]
    pooling: PoolingFlags,
    /// Take token ids for embeddings, trusting that they are this model's
    #[arg(long, hide = true)]
    allow_token_ids: bool,
    #[command(flatten, next_help_heading = "Chats")]
    template: TemplateFlags,
    /// none leaves reasoning in the text, in tags
    #[arg(long, value_name = "FORMAT", value_parser = ["auto", "deepseek", "none"], default_value = "auto")]
    #[arg(hide_possible_values = true)]
    reasoning_format: String,
    #[command(flatten)]
    grammar: GrammarFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    drafts: DraftFlags,
    #[command(flatten)]
    compute: ComputeFlags,
    #[command(flatten)]
    profile: ProfileFlag,
}

impl Serve {
    pub fn run(&self) -> Result {
        self.profile.around(|profile| self.serve(profile))
    }

    fn serve(&self, profile: Option<Profile>) -> Result {
        let backend = self.compute.backend()?;
        let (name, grammar) = (self.model.name()?, self.grammar.grammar()?);
        let server = self.network.listen()?;
        // Requests on several threads borrow the model for as long as the process lives.
        let model: &Model = Box::leak(Box::new(self.model.open(&self.compute.rope())?));

        let pooling = self.pooling.pooling();
        let embeds = self.embeddings || pooling == Some(Pooling::Rank) || !model.config().generates();
        if !embeds && pooling.is_some() {
            log::warn!("--pooling has no effect without --embeddings");
        }
        let recipe = embeds.then(|| Recipe::new(model, pooling)).transpose()?;
        let sampling = self.sampling.over(Sampling::from_metadata(model.metadata())?)?;
        // Defaults that would fail every request are refused before the weights are packed.
        Sampler::new(sampling.clone(), model)?;
        let constraints = Compiler::new(model.tokenizer().clone());
        if let Some(grammar) = &grammar {
            constraints.compile(grammar).map_err(|error| Failure::Usage(error.to_string()))?;
        }
        let template = self.template.template(model)?.map(Ok).unwrap_or_else(|| {
            if !embeds {
                log::warn!(
                    "the model has no chat template, so chats use ChatML; --chat-template-file gives another"
                );
            }
            ChatTemplate::new(ChatTemplate::CHATML)
        })?;
        let offer = Offer {
            model,
            name: self.alias.clone().unwrap_or(name),
            template,
            chat: self.template.options(),
            sampling,
            max_tokens: self.predict.and_then(|Limit(tokens)| tokens),
            constraints,
            grammar,
            inlines_reasoning: self.reasoning_format == "none",
            queue: self.max_queue,
            embeds_token_ids: self.allow_token_ids,
        };
        let options = |sequences| Options { profile, ..self.engine_options(model, sequences) };
        let worker = match recipe {
            Some(recipe) => Worker::embedding(Embedder::new(recipe, &*backend, &options(Recipe::SEQUENCES))?),
            None => {
                Worker::generating(self.drafts.engine(&self.model, model, &*backend, &options(SEQUENCES))?)
            }
        };
        Ok(server.serve(offer, worker)?)
    }

    fn engine_options(&self, model: &Model, default_sequences: usize) -> Options {
        let sequences = self.parallel.and_then(|Limit(count)| count).unwrap_or(default_sequences);
        let context = self.context.tokens();
        let room = pool::Room::beside(model);
        let checkpoint_bytes = match self.cache_ram {
            Some(Limit(mebibytes)) => mebibytes.unwrap_or(usize::MAX).saturating_mul(1 << 20),
            None => room.checkpoint_bytes(),
        };
        let (outputs, drafts) = (sequences.max(OUTPUTS), self.drafts.tokens());
        let options =
            Options { context, sequences, outputs, drafts, checkpoint_bytes, ..self.compute.options() };
        let pool = self.kv_pool.unwrap_or_else(|| room.pool(model, &options));
        let trained = model.config().context_length;
        if context.is_none() && pool < trained {
            log::info!("the KV pool limits the context to {pool} of the model's {trained} tokens");
        }
        Options { pool: Some(pool), ..options }
    }
}
