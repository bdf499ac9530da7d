//! `kvern serve`: answers HTTP requests.

mod network;

use clap::Args;
use kvern_base::log;
use kvern_devices::free_memory;
use kvern_models::Pooling;
use kvern_plan::Profile;
use kvern_runtime::{Builder, CacheBudget, Options, Pooler, Request, Transcriber};
use kvern_server::ServedModel;

use crate::flags::values::{Limit, count, limit, positive};
use crate::flags::{
    ComputeFlags, ContextFlag, GrammarFlags, ModelFlags, PoolingFlags, ProfileFlag, SamplingFlags,
    SpeculativeFlags, TemplateFlags, VisionFlags,
};
use crate::interrupt;
use crate::outcome::Result;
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
    vision: VisionFlags,
    /// A host from which a request's picture may be fetched; repeatable
    #[arg(long, alias = "allowed-media-domains", value_name = "HOST", value_delimiter = ',', hide = true)]
    allow_image_host: Vec<String>,
    #[command(flatten)]
    speculative: SpeculativeFlags,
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
        let (model, name) = (self.model.open(&self.compute.rope())?, self.alias.clone().unwrap_or(name));
        if model.config().transcribes() {
            let transcriber = Transcriber::load(model, &*backend, self.compute.options().key_type)?;
            let signals = server.catch_signals()?;
            interrupt::hand_over();
            server.serve_speech(transcriber, name, signals);
            return Ok(());
        }
        let mut builder = Builder::new(model.into());

        let pooling = self.pooling.pooling();
        let embeds =
            self.embeddings || pooling == Some(Pooling::Rank) || !builder.model().config().generates();
        if embeds {
            builder.set_pooling(pooling)?;
        } else if pooling.is_some() {
            log::warn!("--pooling has no effect without --embeddings");
        }
        let defaults = Request {
            sampling: self.sampling.over(builder.sampling()?)?,
            max_tokens: self.predict.and_then(|Limit(tokens)| tokens),
            grammar,
            ..Request::default()
        };
        // Defaults that would fail every request are refused before the weights are packed.
        builder.check_settings(&defaults)?;
        GrammarFlags::check(defaults.grammar.as_ref(), &builder)?;
        if !self.template.apply(&mut builder)? {
            if !embeds {
                log::warn!(
                    "the model has no chat template, so chats use ChatML; --chat-template-file gives another"
                );
            }
            builder.set_chatml()?;
        }
        let sequences = if embeds { Pooler::SEQUENCES } else { SEQUENCES };
        builder.options = Options { profile, ..self.engine_options(sequences) };
        let sizes_checkpoints = self.cache_ram.is_none();
        builder.cache_budget =
            Some(CacheBudget { free: free_memory(), sizes_checkpoints, holds_context: false });
        if !embeds {
            self.speculative.apply(&mut builder, &self.model)?;
            self.vision.apply(&mut builder, &self.model, &self.compute, &*backend);
        }
        let model = ServedModel {
            runtime: builder.load(&*backend)?,
            name,
            defaults,
            chat: self.template.options(),
            inlines_reasoning: self.reasoning_format == "none",
            queue: self.max_queue,
            embeds_token_ids: self.allow_token_ids,
            image_hosts: self.allow_image_host.clone(),
        };
        let signals = server.catch_signals()?;
        interrupt::hand_over();
        server.serve(model, signals);
        Ok(())
    }

    fn engine_options(&self, default_sequences: usize) -> Options {
        let sequences = self.parallel.and_then(|Limit(count)| count).unwrap_or(default_sequences);
        let options = self.compute.options();
        let checkpoint_bytes = match self.cache_ram {
            Some(Limit(Some(mebibytes))) => mebibytes.saturating_mul(1 << 20),
            // A GPU must find room for the whole budget, so even this has a bound.
            Some(Limit(None)) => free_memory() as usize,
            None => options.checkpoint_bytes,
        };
        let (context, outputs) = (self.context.tokens(), sequences.max(OUTPUTS));
        Options { context, sequences, outputs, pool: self.kv_pool, checkpoint_bytes, ..options }
    }
}
