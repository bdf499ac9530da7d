//! Loads a model. What can be refused without its weights is refused first.

use std::sync::Arc;

use kvern_base::log;
use kvern_engine::{DraftModel, Engine, ImageEncoder, Sampler, Scheduler, Speculation};
use kvern_grammar::Compiler;
use kvern_models::{DraftHead, MediaAttention, Model, Pooling, Projector};
use kvern_plan::Backend;
use kvern_text::ChatTemplate;

use crate::prepare::{Preparer, Prompter, Template};
use crate::{
    CacheBudget, EngineError, Error, Grammar, Options, Pooler, ProjectorSource, Request, Runtime, Sampling,
    limits,
};

type OpenBackend = dyn Fn() -> Result<Box<dyn Backend>, kvern_plan::Error>;

/// A model whose files are open, and how to load it.
pub struct Builder {
    /// The sizes and types of the engine. Its `drafts` follow from the fields below.
    pub options: Options,
    /// Sizes the KV pool by the free memory. Without it or `options.pool`, every sequence can fill the context.
    pub cache_budget: Option<CacheBudget>,
    /// The most drafted tokens in a step, if anything drafts.
    pub max_drafts: usize,
    /// Speculative decoding from what followed the latest tokens when they last appeared. By default it is on for the
    /// CPU, where no batch can change a logit.
    pub draft_ngrams: Option<bool>,
    /// Speculative decoding from a smaller model with the same vocabulary, or from a draft head in a file of its own.
    pub draft_model: Option<Model>,
    /// Speculative decoding from the model's own MTP head, if it has one and there is no `draft_model`.
    pub draft_mtp: bool,
    /// Where the projector is. Only a model that generates gets one.
    pub projector: ProjectorSource,
    /// The fewest and the most tokens for a picture, if not the projector's own.
    pub image_tokens: [Option<usize>; 2],
    /// Starts a back end for the projector, if it is not to share the model's. Programs on one pool of threads take
    /// turns, so on the CPU a shared one would stall every answer while a picture is encoded.
    pub projector_backend: Option<Box<OpenBackend>>,
    model: Arc<Model>,
    template: Template,
    compiler: Compiler,
    pooler: Option<Pooler>,
}

impl Builder {
    /// The default of [`max_drafts`](Self::max_drafts).
    pub const DRAFTS: usize = 15;

    /// For a model that generates one answer at a time, with its own chat template.
    pub fn new(model: Arc<Model>) -> Self {
        Self {
            options: Options::default(),
            cache_budget: None,
            max_drafts: Self::DRAFTS,
            draft_ngrams: None,
            draft_model: None,
            draft_mtp: true,
            projector: ProjectorSource::Inside,
            image_tokens: [None; 2],
            projector_backend: None,
            template: Template::of(&model),
            compiler: Compiler::new(model.tokenizer().clone()),
            pooler: None,
            model,
        }
    }

    /// The model's description and tokenizer.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The default sampling, with what the model's file recommends.
    pub fn sampling(&self) -> Result<Sampling, Error> {
        Sampling::from_metadata(self.model.metadata()).map_err(|error| Error::Model(error.to_string()))
    }

    /// Whether it can chat. A template that does not compile is an error.
    pub fn has_chat_template(&self) -> Result<bool, Error> {
        Ok(self.template.get()?.is_some())
    }

    /// Uses this Jinja text in place of the model's chat template.
    pub fn set_chat_template(&mut self, source: &str) -> Result<(), Error> {
        self.template = Template::Ready(Box::new(ChatTemplate::new(source)?));
        Ok(())
    }

    /// Uses plain ChatML in place of the model's chat template.
    pub fn set_chatml(&mut self) -> Result<(), Error> {
        self.set_chat_template(ChatTemplate::CHATML)
    }

    /// Has the model embed or rank, and not generate. It pools as `pooling` says, or else as its file does.
    pub fn set_pooling(&mut self, pooling: Option<Pooling>) -> Result<Pooler, Error> {
        Ok(*self.pooler.insert(Pooler::new(&self.model, pooling)?))
    }

    /// Refuses settings that would fail every request. It reads neither the input nor the grammar.
    pub fn check_settings(&self, request: &Request) -> Result<(), Error> {
        limits::check_settings(request)?;
        Sampler::new(request.sampling.clone(), &self.model)?;
        Ok(())
    }

    /// Refuses a grammar that cannot be enforced.
    pub fn check_grammar(&self, grammar: &Grammar) -> Result<(), Error> {
        self.compiler.compile(grammar)?;
        Ok(())
    }

    /// Loads the weights, plans the graph and starts the worker thread.
    pub fn load(mut self, backend: &dyn Backend) -> Result<Arc<Runtime>, Error> {
        // This comes first, since the model's share of a GPU follows from what is left.
        let vision = self.vision(backend)?;
        let (engine, speculation) = self.engine(backend)?;
        let Self { model, template, compiler, pooler, .. } = self;
        let (context, sequences) = (engine.context(), engine.sequences());
        let preparer =
            Preparer { prompter: Prompter { model, template, context, vision: None }, compiler, pooler };
        Ok(Arc::new(Runtime::start(preparer, Scheduler::new(engine, speculation), sequences, vision)?))
    }

    /// Loads any projector, and makes room for its rows in the engine's options.
    fn vision(&mut self, backend: &dyn Backend) -> Result<Option<(Arc<Projector>, ImageEncoder)>, Error> {
        let source = if self.pooler.is_some() { &ProjectorSource::None } else { &self.projector };
        let Some(projector) = source.open(&self.model, self.image_tokens)? else { return Ok(None) };
        let options = &mut self.options;
        options.media = true;
        if self.model.config().media_attention != MediaAttention::Causal {
            // A whole picture must fit in a step, beside a token of every answer.
            options.chunk = options.chunk.max(projector.most_rows().saturating_add(options.sequences));
        }
        let own =
            self.projector_backend.as_ref().map(|open| open()).transpose().map_err(EngineError::from)?;
        let encoder = ImageEncoder::new(&projector, own.as_deref().unwrap_or(backend), options.key_type)?;
        Ok(Some((Arc::new(projector), encoder)))
    }

    fn engine(&self, backend: &dyn Backend) -> Result<(Engine, Speculation), Error> {
        let (model, head) = (&*self.model, self.draft_head()?);
        let ngrams = self.draft_ngrams.unwrap_or(backend.name() == "cpu");
        let drafts = ngrams || self.draft_model.is_some() || head.is_some();
        let mut options =
            Options { drafts: if drafts { self.max_drafts } else { 0 }, ..self.options.clone() };
        if let Some(budget) = self.cache_budget {
            budget.apply(model, head.as_ref(), &mut options);
        }
        if let Some(pooler) = self.pooler {
            options = pooler.options(&options);
        }
        let draft_model = self.draft_model.as_ref().filter(|draft| !draft.config().only_drafts);
        let draft_model = draft_model.map(|draft| DraftModel::new(draft, model, backend, &options));
        let speculation = Speculation { ngrams, model: draft_model.transpose()? };
        Ok((Engine::with_head(model, head.as_ref(), backend, &options)?, speculation))
    }

    /// A head that was asked for must fit. The model's own is only left aside if it does not.
    fn draft_head(&self) -> Result<Option<DraftHead<'_>>, Error> {
        match &self.draft_model {
            _ if self.max_drafts == 0 || self.pooler.is_some() || self.model.config().only_drafts => Ok(None),
            Some(holder) if holder.config().only_drafts => {
                DraftHead::new(&self.model, holder).map_err(|error| Error::Model(error.to_string()))
            }
            None if self.draft_mtp => Ok(DraftHead::new(&self.model, &self.model).unwrap_or_else(|error| {
                log::warn!("going on without MTP: {error}");
                None
            })),
            _ => Ok(None),
        }
    }
}
