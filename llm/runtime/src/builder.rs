//! Loads a model. What can be refused without its weights is refused first.

use std::sync::Arc;

use kvern_base::log;
use kvern_engine::{DraftModel, Engine, ImageEncoder, Sampler, Scheduler, Speculation};
use kvern_files::TensorSource;
use kvern_grammar::Compiler;
use kvern_models::{DraftHead, MediaAttention, Model, Pooling, Projector};
use kvern_plan::Backend;
use kvern_store::Modelfile;
use kvern_text::ChatTemplate;

use crate::prepare::{Preparer, Prompter, Template, modelfile};
use crate::{
    CacheBudget, Description, DiskCache, EngineError, Error, Grammar, Options, Pooler, ProjectorSource,
    Request, Runtime, Sampling, Task, limits, memory,
};

type OpenBackend = dyn Fn() -> Result<Box<dyn Backend>, kvern_plan::Error> + Send;

/// A model whose files are open, and how to load it.
pub struct Builder {
    /// The sizes and types of the engine. Its `drafts` follow from the fields below.
    pub options: Options,
    /// Sizes the KV pool by the free memory. Without it or `options.pool`, every sequence can fill the context.
    pub cache_budget: Option<CacheBudget>,
    /// Where the prefix cache is also kept, so that it outlives the model.
    pub disk_cache: Option<DiskCache>,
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
    modelfile: Modelfile,
    template: Template,
    compiler: Compiler,
    pooler: Option<Pooler>,
}

/// A model whose sizes are settled, and whose weights have not been read.
pub struct Planned {
    builder: Builder,
    projector: Option<Projector>,
    bytes: u64,
}

impl Builder {
    /// The default of [`max_drafts`](Self::max_drafts).
    pub const DRAFTS: usize = 15;

    /// For a model that generates one answer at a time, with its own chat template.
    pub fn new(model: Arc<Model>) -> Self {
        Self {
            options: Options::default(),
            cache_budget: None,
            disk_cache: None,
            modelfile: Modelfile::default(),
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

    /// The same, for a [`Transcriber`](crate::Transcriber).
    pub fn into_model(self) -> Arc<Model> {
        self.model
    }

    /// The default sampling, with what the model's file and any Modelfile recommend.
    pub fn sampling(&self) -> Result<Sampling, Error> {
        let of_file = Sampling::from_metadata(self.model.metadata())
            .map_err(|error| Error::Model(error.to_string()))?;
        Ok(modelfile::sampling(&self.modelfile.parameters, of_file))
    }

    /// What the model would be, if it were loaded now.
    pub fn describe(&self) -> Description {
        let task = match self.pooler {
            _ if self.model.config().transcribes() => Task::Transcribe,
            Some(pooler) if pooler.ranks() => Task::Rank,
            Some(_) => Task::Embed,
            None => Task::Generate,
        };
        let template = self.template.get().ok().flatten().filter(|_| task == Task::Generate);
        Description {
            context: self.options.context.unwrap_or(self.model.config().context_length),
            sequences: self.options.sequences,
            sees: task == Task::Generate && self.projector.exists(&self.model),
            reasons: template.is_some_and(|template| template.reasons(self.model.tokenizer())),
            template: template.map(|template| template.source().into()),
            ..Description::of(&self.model, task)
        }
    }

    /// Takes the defaults that came with a model from Ollama's store. If its file has no chat template, it gets the
    /// built-in format that Ollama's template resembles.
    pub fn set_modelfile(&mut self, modelfile: Modelfile) -> Result<(), Error> {
        let resembled = modelfile.template.as_deref().and_then(ChatTemplate::resembling);
        self.modelfile = modelfile;
        match (&self.template, resembled) {
            (Template::Missing, Some(source)) => self.set_chat_template(&source),
            _ => Ok(()),
        }
    }

    /// The chat template that it would have. One that does not compile is an error.
    pub fn chat_template(&self) -> Result<Option<&ChatTemplate>, Error> {
        self.template.get()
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

    /// The names of the built-in chat templates.
    pub fn template_names() -> impl Iterator<Item = &'static str> {
        ChatTemplate::names()
    }

    /// The Jinja text of one of those.
    pub fn named_template(name: &str) -> Option<String> {
        ChatTemplate::named(name)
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
    pub fn load(self, backend: &dyn Backend) -> Result<Arc<Runtime>, Error> {
        self.plan(backend)?.load(backend)
    }

    /// The first half of that, which says how much memory the second will take.
    pub fn plan(mut self, backend: &dyn Backend) -> Result<Planned, Error> {
        let projector = self.open_projector()?;
        let ngrams = *self.draft_ngrams.get_or_insert(backend.name() == "cpu");
        let (model, head) = (&*self.model, self.draft_head()?);
        let drafts = ngrams || self.draft_model.is_some() || head.is_some();
        let mut options =
            Options { drafts: if drafts { self.max_drafts } else { 0 }, ..self.options.clone() };
        if let Some(budget) = self.cache_budget {
            budget.apply(model, head.as_ref(), &mut options);
        }
        if let Some(pooler) = self.pooler {
            options = pooler.options(&options);
        }
        let of_draft = self.draft_model.as_ref().map_or(0, |draft| match draft.config().only_drafts {
            true => memory::weight_bytes(draft),
            false => memory::engine_bytes(draft, None, &options),
        });
        let of_projector = projector.as_ref().map_or(0, Projector::bytes);
        let bytes =
            memory::engine_bytes(model, head.as_ref(), &options).saturating_add(of_draft + of_projector);
        (self.draft_mtp, self.options) = (head.is_some(), options);
        Ok(Planned { builder: self, projector, bytes })
    }

    /// Opens any projector, and makes room for its rows in the engine's options.
    fn open_projector(&mut self) -> Result<Option<Projector>, Error> {
        let source = if self.pooler.is_some() { &ProjectorSource::None } else { &self.projector };
        let Some(projector) = source.open(&self.model, self.image_tokens)? else { return Ok(None) };
        let options = &mut self.options;
        options.media = true;
        if self.model.config().media_attention != MediaAttention::Causal {
            // A whole picture must fit in a step, beside a token of every answer.
            options.chunk = options.chunk.max(projector.most_rows().saturating_add(options.sequences));
        }
        Ok(Some(projector))
    }

    fn image_encoder(&self, projector: &Projector, backend: &dyn Backend) -> Result<ImageEncoder, Error> {
        let own =
            self.projector_backend.as_ref().map(|open| open()).transpose().map_err(EngineError::from)?;
        Ok(ImageEncoder::new(projector, own.as_deref().unwrap_or(backend), self.options.key_type)?)
    }

    fn engine(&self, backend: &dyn Backend) -> Result<(Engine, Speculation), Error> {
        let (model, options) = (&*self.model, &self.options);
        let draft_model = self.draft_model.as_ref().filter(|draft| !draft.config().only_drafts);
        let draft_model = draft_model.map(|draft| DraftModel::new(draft, model, backend, options));
        let speculation =
            Speculation { ngrams: self.draft_ngrams == Some(true), model: draft_model.transpose()? };
        Ok((Engine::with_head(model, self.draft_head()?.as_ref(), backend, options)?, speculation))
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

impl Planned {
    /// The most memory that the model will take, with full caches.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Loads it on the back end that it was planned for.
    pub fn load(self, backend: &dyn Backend) -> Result<Arc<Runtime>, Error> {
        let Self { builder, projector, .. } = self;
        // This comes first, since the model's share of a GPU follows from what is left.
        let encoder =
            projector.as_ref().map(|projector| builder.image_encoder(projector, backend)).transpose()?;
        let (mut engine, speculation) = builder.engine(backend)?;
        let Builder { model, template, modelfile, compiler, pooler, disk_cache, draft_model, .. } = builder;
        if let Some(disk) = disk_cache.filter(|_| pooler.is_none()) {
            let mut files = [model.files(), projector.as_ref().map_or(&[], Projector::files)].concat();
            // A head's keys and values are in the model's entries.
            if let Some(head) = draft_model.as_ref().filter(|draft| draft.config().only_drafts) {
                files.extend_from_slice(head.files());
            }
            engine.keep_on_disk(
                disk,
                &files,
                &encoder.as_ref().map(ImageEncoder::kernels).unwrap_or_default(),
            );
        }
        let (context, sequences) = (engine.context(), engine.sequences());
        let prompter = Prompter { model, template, modelfile, context, vision: None };
        let (preparer, vision) =
            (Preparer { prompter, compiler, pooler }, projector.map(Arc::new).zip(encoder));
        Ok(Arc::new(Runtime::start(preparer, Scheduler::new(engine, speculation), sequences, vision)?))
    }
}
