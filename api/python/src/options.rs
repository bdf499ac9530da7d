//! From keyword arguments to the crate's options. `None` leaves one as it is.

use std::collections::HashMap;
use std::path::PathBuf;

use kvern::{
    DType, Device, DeviceOptions, GenerateOptions, Grammar, ModelOptions, Pooling, Tool, ToolChoice,
};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// Each is taken once, and any that is left over is a mistake.
struct Keywords<'py>(Bound<'py, PyDict>);

impl<'py> Keywords<'py> {
    fn take<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<T>> {
        let Some(value) = self.0.get_item(name)? else { return Ok(None) };
        self.0.del_item(name)?;
        value.extract().map_err(|_| PyTypeError::new_err(format!("{name} cannot be {value:?}")))
    }

    fn finish(self) -> PyResult<()> {
        match self.0.keys().iter().next() {
            Some(name) => Err(PyTypeError::new_err(format!("unexpected keyword argument {name:?}"))),
            None => Ok(()),
        }
    }
}

/// Passes each keyword that is given to the method of its name.
macro_rules! set {
    ($options:ident from $keywords:ident: $($name:ident: $kind:ty),* $(,)?) => {$(
        if let Some(value) = $keywords.take::<$kind>(stringify!($name))? {
            $options = $options.$name(value);
        }
    )*};
}

/// The options, and the device that they name, which is not started yet.
pub fn for_model(keywords: &Bound<PyDict>) -> PyResult<(ModelOptions, DeviceOptions)> {
    let (keywords, mut options, mut device) =
        (Keywords(keywords.copy()?), ModelOptions::new(), DeviceOptions::new());
    set!(options from keywords: context: usize, offline: bool, chat_template: String, parallel: usize, draft_ngrams: bool,
        draft_model: PathBuf, draft_mtp: bool, projector: PathBuf, vision: bool, image_max_tokens: usize);
    set!(device from keywords: threads: usize);
    device = keywords.take::<String>("device")?.into_iter().fold(device, DeviceOptions::name);
    if let Some(name) = keywords.take::<String>("cache_type")? {
        let dtype = DType::from_name(&name)
            .ok_or_else(|| PyValueError::new_err(format!("there is no type {name:?}")))?;
        options = options.cache_types(dtype, dtype);
    }
    options = match keywords.take::<String>("pooling")?.as_deref() {
        None => options,
        Some("mean") => options.pooling(Pooling::Mean),
        Some("cls") => options.pooling(Pooling::Cls),
        Some("last") => options.pooling(Pooling::Last),
        Some("rank") => options.pooling(Pooling::Rank),
        Some(other) => {
            return Err(PyValueError::new_err(format!("pooling is mean, cls, last or rank, not {other:?}")));
        }
    };
    for adapter in keywords.take::<Vec<PathBuf>>("adapters")?.unwrap_or_default() {
        options = options.adapter(adapter, 1.0);
    }
    keywords.finish().map(|()| (options, device))
}

pub fn on_device((options, device): (ModelOptions, DeviceOptions)) -> kvern::Result<ModelOptions> {
    Ok(options.device(&Device::with(&device)?))
}

pub fn for_answer(keywords: &Bound<PyDict>) -> PyResult<GenerateOptions> {
    let (keywords, mut options) = (Keywords(keywords.copy()?), GenerateOptions::new());
    set!(options from keywords: max_tokens: usize, logprobs: usize, prompt_logprobs: bool, seed: u64, temperature: f32,
        top_k: usize, top_p: f32, min_p: f32, typical_p: f32, top_n_sigma: f32, xtc_probability: f32, xtc_threshold: f32,
        repeat_penalty: f32, presence_penalty: f32, frequency_penalty: f32, repeat_last_n: usize, dry_multiplier: f32,
        dry_base: f32, dry_allowed_length: usize, dry_penalty_last_n: usize, dry_sequence_breakers: Vec<String>,
        dynatemp_range: f32, dynatemp_exponent: f32, adaptive_target: f32, adaptive_decay: f32, mirostat: usize,
        mirostat_tau: f32, mirostat_eta: f32, samplers: Vec<String>, ignore_eos: bool, parallel_tool_calls: bool,
        thinking: bool, reasoning_effort: String, reasoning_budget: usize, continue_last_message: bool,
        template_variables: String);
    options =
        keywords.take::<Vec<String>>("stop")?.into_iter().flatten().fold(options, GenerateOptions::stop);
    for (token, bias) in keywords.take::<HashMap<u32, f32>>("logit_bias")?.unwrap_or_default() {
        options = options.logit_bias(token, bias);
    }
    if let Some(salt) = keywords.take::<String>("cache_salt")? {
        options = options.cache_salt(&salt);
    }
    if let Some(scales) = keywords.take::<Vec<f32>>("adapter_scales")? {
        options = options.adapter_scales(&scales);
    }
    options = with_grammar(with_tools(options, &keywords)?, &keywords)?;
    keywords.finish().map(|()| options)
}

/// A dict names a tool, even one that is called `auto`.
#[derive(FromPyObject)]
enum GivenChoice {
    ModeOrName(String),
    Dict {
        #[pyo3(item)]
        name: String,
    },
}

fn with_tools(mut options: GenerateOptions, keywords: &Keywords) -> PyResult<GenerateOptions> {
    for (name, description, schema, strict) in
        keywords.take::<Vec<(String, String, String, bool)>>("tools")?.unwrap_or_default()
    {
        options = options.tool(Tool::new(name, description, schema).strict(strict));
    }
    Ok(options.tool_choice(match keywords.take::<GivenChoice>("tool_choice")? {
        None => ToolChoice::Auto,
        Some(GivenChoice::Dict { name }) => ToolChoice::Named(name),
        Some(GivenChoice::ModeOrName(word)) => match word.as_str() {
            "auto" => ToolChoice::Auto,
            "none" => ToolChoice::None,
            "required" => ToolChoice::Required,
            name => ToolChoice::Named(name.into()),
        },
    }))
}

fn with_grammar(options: GenerateOptions, keywords: &Keywords) -> PyResult<GenerateOptions> {
    let given = [
        keywords.take("schema")?.map(Grammar::JsonSchema),
        keywords.take("grammar")?.map(Grammar::Gbnf),
        keywords.take("regex")?.map(Grammar::Regex),
        keywords.take("choices")?.map(Grammar::Choice),
    ];
    match given.iter().flatten().count() {
        0 | 1 => Ok(given.into_iter().flatten().fold(options, GenerateOptions::grammar)),
        _ => Err(PyValueError::new_err("give only one of schema, grammar, regex and choices")),
    }
}
