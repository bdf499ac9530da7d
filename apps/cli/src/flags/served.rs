//! The flags that say how a model answers a server's or a batch's requests, and opening a model by them.

use std::time::Duration;

use clap::{Arg, Args};
use kvern_base::log;
use kvern_devices::free_memory;
use kvern_models::{Model, Pooling};
use kvern_plan::{Backend, Profile};
use kvern_runtime::{Builder, CacheBudget, Claim, DiskCache, Options, Pooler, Request, Task, Transcriber};
use kvern_server::{Card, Loaded, Opened, Policy};
use kvern_store::StoredModel;
use kvern_tools::quantize::Mix;

use super::values::{Limit, limit, positive};
use super::{
    ComputeFlags, ContextFlag, GrammarFlags, ModelFlags, PoolingFlags, SamplingFlags, SpeculativeFlags,
    TemplateFlags, VisionFlags,
};
use crate::outcome::Result;

const SEQUENCES: usize = 16;
/// The fewest rows of logits in a step, so that scoring a prompt is as fast as its prefill.
const OUTPUTS: usize = 64;

#[derive(Args)]
pub struct ServedFlags {
    #[command(flatten)]
    pub model: ModelFlags,
    /// What replies call the model
    #[arg(short, long, value_name = "NAME")]
    alias: Option<String>,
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
    /// The most tokens in any answer; -1 is no limit
    #[arg(short = 'n', long, alias = "n-predict", value_name = "N", value_parser = limit)]
    predict: Option<Limit>,
    /// Give embeddings, and no text, from a model that could generate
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
    #[arg(long, value_name = "FORMAT", value_parser = ["auto", "deepseek", "none"], default_value = "auto", hide = true)]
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
    pub compute: ComputeFlags,
}

/// What a model is opened with, besides its flags.
#[derive(Clone, Default)]
pub struct Surroundings {
    /// What all models together may take of its device's memory. With `None` it is the only one.
    pub budget: Option<u64>,
    /// How many answers may wait.
    pub queue: usize,
    pub keep_alive: Option<Duration>,
    pub disk: Option<DiskCache>,
    pub profile: Option<Profile>,
}

impl ServedFlags {
    /// For `mut_args`. A request usually brings its own constraint.
    pub fn hide_constraints(arg: Arg) -> Arg {
        if arg.get_help_heading() == Some("Constraints") { arg.hide(true) } else { arg }
    }

    /// Refuses what is wrong with any model.
    pub fn check(&self) -> Result {
        self.grammar.grammar().map(drop)
    }

    /// The model that these flags name, which is downloaded if need be.
    pub fn find_model(&self) -> Result<StoredModel> {
        let model = self.model.stored(&self.compute.rope(), self.vision.takes_own_projector())?;
        Ok(StoredModel { name: self.alias.clone().unwrap_or(model.name), ..model })
    }

    pub fn describe(&self, stored: &StoredModel, is_alone: bool) -> Result<Card> {
        Ok(self.builder(stored, is_alone)?.1)
    }

    /// Makes every check that needs no weights, and settles the model's sizes.
    pub fn open(
        &self,
        stored: &StoredModel,
        backend: Box<dyn Backend>,
        surroundings: Surroundings,
    ) -> Result<Opened> {
        let Surroundings { budget, queue, keep_alive, disk, profile } = surroundings;
        let (mut builder, card) = self.builder(stored, budget.is_none())?;
        let device = backend.name().to_owned();
        let claim = |bytes| Claim { device, bytes, budget: budget.unwrap_or(u64::MAX) };
        if card.description.task == Task::Transcribe {
            let (model, cache_type) = (builder.into_model(), self.compute.options().key_type);
            let claim = claim(Transcriber::bytes(&model));
            let load =
                move || Transcriber::load(model, &*backend, cache_type).map_err(|error| error.to_string());
            return Ok(Opened { claim, keep_alive, card, load: Box::new(|| load().map(Loaded::Speech)) });
        }
        if card.description.task == Task::Generate {
            // Defaults that would fail every request are refused before the weights are packed.
            builder.check_settings(&card.defaults)?;
            GrammarFlags::check(card.defaults.grammar.as_ref(), &builder)?;
            self.prepare_to_generate(&mut builder, &*backend)?;
        }
        (builder.options.profile, builder.disk_cache) = (profile, disk);
        builder.cache_budget = Some(CacheBudget {
            free: budget.or_else(|| backend.free_memory()).unwrap_or_else(free_memory),
            sizes_checkpoints: self.cache_ram.is_none(),
            holds_context: false,
            is_shared: budget.is_some(),
        });
        let planned = builder.plan(&*backend)?;
        let claim = claim(planned.bytes());
        let policy = Policy {
            name: stored.name.clone(),
            defaults: card.defaults.clone(),
            chat: self.template.options(),
            inlines_reasoning: self.reasoning_format == "none",
            queue,
            embeds_token_ids: self.allow_token_ids,
            image_hosts: self.allow_image_host.clone(),
        };
        let load = move || planned.load(&*backend).map_err(|error| error.to_string());
        Ok(Opened { claim, keep_alive, card, load: Box::new(|| Ok(Loaded::Text(load()?, Box::new(policy)))) })
    }

    /// Among several models, one that says how it pools is taken to be meant for that.
    fn builder(&self, stored: &StoredModel, is_alone: bool) -> Result<(Builder, Card)> {
        stored.check()?;
        let mut builder = Builder::new(self.model.open_stored(stored, &self.compute.rope())?.into());
        let (config, pooling) = (builder.model().config(), self.pooling.pooling());
        let is_made_to_pool = !config.generates() || !is_alone && config.pooling.is_some();
        let embeds =
            !config.transcribes() && (self.embeddings || pooling == Some(Pooling::Rank) || is_made_to_pool);
        if embeds {
            builder.set_pooling(pooling)?;
        } else if pooling.is_some() {
            log::warn!("--pooling has no effect without --embeddings");
        }
        builder.set_modelfile(stored.modelfile.clone())?;
        let defaults = Request {
            sampling: self.sampling.over(builder.sampling()?)?,
            max_tokens: self.predict.and_then(|Limit(tokens)| tokens),
            grammar: self.grammar.grammar()?,
            ..Request::default()
        };
        self.template.apply(&mut builder)?;
        self.vision.choose(&mut builder, stored.projector.clone());
        builder.options = self.engine_options(if embeds { Pooler::SEQUENCES } else { SEQUENCES });
        let mut description = builder.describe();
        description.quantization =
            mix_of(builder.model()).map_or(description.quantization, |mix| mix.to_string());
        Ok((builder, Card { description, defaults }))
    }

    fn prepare_to_generate(&self, builder: &mut Builder, backend: &dyn Backend) -> Result {
        if !builder.has_chat_template()? {
            log::warn!("the model has no chat template, so chats use ChatML; --chat-template gives another");
            builder.set_chatml()?;
        }
        self.vision.place(builder, &self.compute, backend);
        self.speculative.apply(builder, &self.model)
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

fn mix_of(model: &Model) -> Option<Mix> {
    model.metadata().value("general.file_type")?.to_string().parse().ok()
}
