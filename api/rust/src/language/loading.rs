//! Finding a model and loading it on a device.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kvern_base::log;
use kvern_devices::{DeviceChoice, free_memory};
use kvern_models::{Adapter, Runnable};
use kvern_runtime::{Builder, CacheBudget, Pooler, ProjectorSource, Runtime, Sampling, Transcriber};
use kvern_store::{Hub, Progress, Source};

use super::errors::runtime_error;
use crate::{DType, Device, Error, Result};

/// The answers that are computed at once by default. On a GPU, each takes its recurrent state whether or not it runs.
const ANSWERS: usize = 4;

/// How to load a [`Model`](super::Model), an [`Embedder`](super::Embedder) or a [`Transcriber`](super::Transcriber).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ModelOptions {
    device: Option<Device>,
    context: Option<usize>,
    cache_types: Option<(DType, DType)>,
    offline: bool,
    chat_template: Option<String>,
    parallel: Option<usize>,
    draft_ngrams: Option<bool>,
    draft_model: Option<PathBuf>,
    ignores_mtp: bool,
    projector: Option<PathBuf>,
    ignores_pictures: bool,
    image_max_tokens: Option<usize>,
    pooling: Option<Pooling>,
    adapters: Vec<(PathBuf, f32)>,
}

impl ModelOptions {
    /// The fastest device, and the model's own context and chat template.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs on this device.
    pub fn device(self, device: &Device) -> Self {
        Self { device: Some(device.clone()), ..self }
    }

    /// Sets the most tokens in a prompt and its answer. Memory follows the tokens held, not this limit.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// Caches keys and values as these types: `F16`, which is the default, `BF16`, `F32`, `Q8_0` or `Q4_0`.
    /// The last two save memory, and change the logits a little.
    pub fn cache_types(self, keys: DType, values: DType) -> Self {
        Self { cache_types: Some((keys, values)), ..self }
    }

    /// Looks a hub name up only among earlier downloads, as `HF_HUB_OFFLINE=1` does.
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// Uses this Jinja text in place of the model's chat template.
    pub fn chat_template(self, source: impl Into<String>) -> Self {
        Self { chat_template: Some(source.into()), ..self }
    }

    /// Sets how many answers, or texts to embed, are computed at once. More wait. The default is 4 answers or 64 texts.
    pub fn parallel(self, sequences: usize) -> Self {
        Self { parallel: Some(sequences), ..self }
    }

    /// Turns on or off speculative decoding from n-grams of the text so far, which suits editing, quoting and code. It is
    /// on by default on the CPU.
    pub fn draft_ngrams(self, on: bool) -> Self {
        Self { draft_ngrams: Some(on), ..self }
    }

    /// Turns on speculative decoding from a smaller model that has the same vocabulary, or from a draft head in a
    /// file of its own, such as Gemma 4's assistant.
    pub fn draft_model(self, source: impl Into<PathBuf>) -> Self {
        Self { draft_model: Some(source.into()), ..self }
    }

    /// Turns on or off speculative decoding from the model's own MTP head. It is on by default, unless there is a
    /// [draft model](Self::draft_model).
    pub fn draft_mtp(self, on: bool) -> Self {
        Self { ignores_mtp: !on, ..self }
    }

    /// Sees pictures with this `mmproj` file. A safetensors model, a hub name or one of Ollama's files brings its own.
    pub fn projector(self, path: impl Into<PathBuf>) -> Self {
        Self { projector: Some(path.into()), ..self }
    }

    /// With `false`, no projector is downloaded or loaded, and the model reads only text.
    pub fn vision(self, on: bool) -> Self {
        Self { ignores_pictures: !on, ..self }
    }

    /// Sets the most tokens for a picture, where the model lets that vary. Fewer are faster, and show less detail.
    pub fn image_max_tokens(self, tokens: usize) -> Self {
        Self { image_max_tokens: Some(tokens), ..self }
    }

    /// Has an embedder pool in this way, and not as its file says.
    pub fn pooling(self, pooling: Pooling) -> Self {
        Self { pooling: Some(pooling), ..self }
    }

    /// Adds a LoRA adapter: a GGUF file, a PEFT folder or a hub name. `scale` is how much of it applies, usually 1, unless
    /// an answer has [its own](super::GenerateOptions::adapter_scales).
    pub fn adapter(mut self, source: impl Into<PathBuf>, scale: f32) -> Self {
        self.adapters.push((source.into(), scale));
        self
    }

    /// A runtime, and the sampling that its model recommends.
    pub(super) fn load_to_generate(&self, source: &Path) -> Result<(Arc<Runtime>, Sampling)> {
        let (device, mut builder) = self.begin(source, ANSWERS)?;
        if let Some(source) = &self.chat_template {
            builder.set_chat_template(source).map_err(runtime_error)?;
        }
        builder.draft_mtp = !self.ignores_mtp;
        builder.draft_ngrams = self.draft_ngrams;
        builder.draft_model = self.draft_model.as_ref().map(|draft| open(draft, self.offline)).transpose()?;
        builder.projector = self.projector_source(source, builder.model());
        builder.image_tokens = [None, self.image_max_tokens];
        if let Some(options) = device.cpu_options() {
            builder.projector_backend =
                Some(Box::new(move || kvern_devices::open(DeviceChoice::Cpu, &options)));
        }
        builder.options.outputs = builder.options.sequences;
        builder.cache_budget = Some(CacheBudget {
            free: device.backend.free_memory().unwrap_or_else(free_memory),
            sizes_checkpoints: false,
            holds_context: true,
            is_shared: false,
        });

        let recommended = builder.sampling().map_err(runtime_error)?;
        Ok((builder.load(&*device.backend).map_err(runtime_error)?, recommended))
    }

    pub(super) fn load_to_pool(&self, source: &Path) -> Result<(Arc<Runtime>, Pooler)> {
        let (device, mut builder) = self.begin(source, Pooler::SEQUENCES)?;
        let pooler = builder.set_pooling(self.pooling.map(Pooling::for_runtime)).map_err(runtime_error)?;
        Ok((builder.load(&*device.backend).map_err(runtime_error)?, pooler))
    }

    pub(super) fn load_to_transcribe(&self, source: &Path) -> Result<Arc<Transcriber>> {
        let device = self.device_or_fastest()?;
        let cache_type = self.cache_types.map_or(DType::F16, |(keys, _)| keys);
        Transcriber::load(open(source, self.offline)?, &*device.backend, cache_type).map_err(runtime_error)
    }

    fn device_or_fastest(&self) -> Result<Device> {
        self.device.clone().map_or_else(Device::new, Ok)
    }

    fn projector_source(&self, source: &Path, model: &kvern_models::Model) -> ProjectorSource {
        match &self.projector {
            _ if self.ignores_pictures => ProjectorSource::None,
            Some(path) => ProjectorSource::Named(path.clone()),
            None => hub(self.offline)
                .locate_projector(&Source::PathOrName(source.into()), model.path(), &mut announcer())
                .map_or(ProjectorSource::Inside, ProjectorSource::Beside),
        }
    }

    fn adapted(
        &self,
        mut model: kvern_models::Model,
        came_with: Option<PathBuf>,
    ) -> Result<kvern_models::Model> {
        let open = |(name, scale): (PathBuf, f32)| {
            if !scale.is_finite() {
                return Err(Error::argument(format!("an adapter's scale cannot be {scale}")));
            }
            let path = hub(self.offline).locate_adapter(&name, &mut announcer()).map_err(Error::file)?;
            Ok((Adapter::open(&path, &model).map_err(Error::file)?, name.display().to_string(), scale))
        };
        let named = self.adapters.iter().cloned().chain(came_with.map(|path| (path, 1.0)));
        let adapters: Vec<_> = named.map(open).collect::<Result<_>>()?;
        model.attach(&adapters).map_err(Error::file)?;
        Ok(model)
    }

    fn begin(&self, source: &Path, default_sequences: usize) -> Result<(Device, Builder)> {
        let device = self.device_or_fastest()?;
        let modelfile = hub(self.offline).modelfile(&Source::PathOrName(source.into()));
        let model = self.adapted(open(source, self.offline)?, modelfile.adapter.clone())?;
        let mut builder = Builder::new(model.into());
        builder.set_modelfile(modelfile).map_err(runtime_error)?;
        builder.options.context = self.context;
        builder.options.sequences = self.parallel.unwrap_or(default_sequences);
        if let Some(types) = self.cache_types {
            (builder.options.key_type, builder.options.value_type) = types;
        }
        Ok((device, builder))
    }
}

/// What a model is made for, and so which type loads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// [`Model`](super::Model). An [`Embedder`](super::Embedder) can load such a one too.
    Generate,
    /// [`Embedder`](super::Embedder): it is an encoder, or its files say how it pools.
    Embed,
    /// [`Transcriber`](super::Transcriber).
    Transcribe,
}

impl Purpose {
    /// That of a file, a folder or a hub name. It downloads the model if need be, but reads no weights.
    pub fn of(source: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        let model = open(source.as_ref(), options.offline)?;
        Ok(match model.config() {
            config if config.transcribes() => Self::Transcribe,
            config if !config.generates() || config.pooling.is_some() => Self::Embed,
            _ => Self::Generate,
        })
    }
}

/// How the rows of a text's tokens become one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// Their mean.
    Mean,
    /// The first token's.
    Cls,
    /// The last token's.
    Last,
    /// The scores of the model's ranking head.
    Rank,
}

impl Pooling {
    fn for_runtime(self) -> kvern_models::Pooling {
        match self {
            Self::Mean => kvern_models::Pooling::Mean,
            Self::Cls => kvern_models::Pooling::Cls,
            Self::Last => kvern_models::Pooling::Last,
            Self::Rank => kvern_models::Pooling::Rank,
        }
    }
}

fn open(source: &Path, offline: bool) -> Result<kvern_models::Model> {
    let path = hub(offline).locate(&Source::PathOrName(source.into()), Some(&Runnable), &mut announcer());
    kvern_models::Model::open(path.map_err(Error::file)?).map_err(Error::file)
}

fn hub(offline: bool) -> Hub {
    let mut hub = Hub::from_env();
    hub.offline |= offline;
    hub
}

/// Logs each file as its download begins.
fn announcer() -> impl FnMut(Progress) {
    let mut announced = String::new();
    move |Progress { file, total, .. }| {
        if announced != file {
            log::info!("downloading {file} ({total} bytes)");
            announced = file.into();
        }
    }
}
