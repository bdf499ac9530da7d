//! Loading language models, and their tokenizers.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::RwLock;

use kvern::{Model, ModelOptions, Pooling};

use crate::device::kvern_device;
use crate::dtype::{KVERN_F16, element_type, kvern_dtype};
use crate::handle::{create, free, handle, read};
use crate::pointers::{self, Buffer, array, file_path, optional_text, store};
use crate::sized::{self, Growing};
use crate::status::{Failure, Result, guard, kvern_status};

/// A language model on a device.
///
/// kvern_model_chat, _complete and _generate write one answer at a time. They keep the tokens of the latest prompt and
/// answer, and compute only what a new prompt adds to them. kvern_model_submit writes many at once.
pub struct kvern_model(RwLock<Model>);
handle!(kvern_model, Model, "model");

/// How the rows of a text's tokens become one vector.
pub type kvern_pooling = u32;

/// Their mean.
pub const KVERN_POOLING_MEAN: kvern_pooling = 1;
/// The first token's.
pub const KVERN_POOLING_CLS: kvern_pooling = 2;
/// The last token's.
pub const KVERN_POOLING_LAST: kvern_pooling = 3;
/// The scores of the model's ranking head.
pub const KVERN_POOLING_RANK: kvern_pooling = 4;

/// How to load a model, an embedder or a transcriber. Start from kvern_model_options_init.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvern_model_options {
    pub size: usize,
    /// Unless this is 0, a hub name is looked up only among earlier downloads.
    pub offline: i32,
    /// The most tokens in a prompt and its answer; 0 is the model's own limit.
    pub context: usize,
    /// Where to run; NULL starts the fastest device.
    pub device: *const kvern_device,
    /// Jinja text to use in place of the model's chat template, or NULL.
    pub chat_template: *const c_char,
    /// How keys are cached: KVERN_F16, KVERN_BF16, KVERN_F32, KVERN_Q8_0 or KVERN_Q4_0.
    pub key_type: kvern_dtype,
    /// How values are cached.
    pub value_type: kvern_dtype,
    /// How many answers, or texts to embed, are computed at once; 0 is 4 answers or 64 texts. More wait.
    pub parallel: usize,
    /// A smaller model with the same vocabulary or a draft head, for speculative decoding, or NULL.
    pub draft_model: *const c_char,
    /// Whether speculative decoding drafts from n-grams of the text so far. The default, -1, is that it does on the CPU.
    pub draft_ngrams: i32,
    /// How an embedder pools; 0 is as its file says.
    pub pooling: kvern_pooling,
    /// Unless this is 0, speculative decoding drafts with the model's own MTP head, if it has one. The default is 1.
    pub draft_mtp: i32,
    /// The mmproj file with which a GGUF file sees pictures, or NULL. Other kinds of source bring their own.
    pub projector: *const c_char,
    /// If this is 0, no projector is downloaded or loaded. The default is 1.
    pub vision: i32,
    /// The most tokens for a picture, where the model lets that vary; 0 is its own limit.
    pub image_max_tokens: usize,
    /// LoRA adapters, each a GGUF file, a PEFT folder or a hub name. Each has scale 1, unless an answer sets others.
    pub adapters: *const *const c_char,
    pub adapters_len: usize,
}

// SAFETY: it has only integers and pointers, and starts and ends with a whole word.
unsafe impl Growing for kvern_model_options {
    const DEFAULT: Self = Self {
        size: 0,
        offline: 0,
        context: 0,
        device: ptr::null(),
        chat_template: ptr::null(),
        key_type: KVERN_F16,
        value_type: KVERN_F16,
        parallel: 0,
        draft_model: ptr::null(),
        draft_ngrams: -1,
        pooling: 0,
        draft_mtp: 1,
        projector: ptr::null(),
        vision: 1,
        image_max_tokens: 0,
        adapters: ptr::null(),
        adapters_len: 0,
    };
}

/// Sets the defaults: `kvern_model_options_init(&options, sizeof options)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_model_options_init(
    options: *mut kvern_model_options,
    size: usize,
) -> kvern_status {
    // SAFETY: by the header's rules.
    guard(|| unsafe { sized::write(Growing::DEFAULT, options, size, "options") })
}

/// Loads a GGUF file, a safetensors folder or, if nothing is at that path, a model of Ollama's or the hub name
/// "owner/name[:TAG]". `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_model_load(
    source: *const c_char,
    options: *const kvern_model_options,
    model: Option<&mut MaybeUninit<*mut kvern_model>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    create(model, || unsafe {
        let options = read_model_options(options)?;
        Ok(kvern_model(RwLock::new(Model::load_with(file_path(source, "source")?, &options)?)))
    })
}

/// Gives the most tokens in a prompt and its answer.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_model_context(
    model: Option<&kvern_model>,
    tokens: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    read(model, |model| store(tokens, model.context(), "tokens"))
}

/// Gives whether a turn may have pictures.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_model_sees(
    model: Option<&kvern_model>,
    sees: Option<&mut MaybeUninit<bool>>,
) -> kvern_status {
    read(model, |model| store(sees, model.sees(), "sees"))
}

/// Gives the number of tokens that the model knows.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_model_vocabulary(
    model: Option<&kvern_model>,
    tokens: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    read(model, |model| store(tokens, model.vocabulary(), "tokens"))
}

/// Gives the tokens of plain text, to which nothing is added.
///
/// With `as_prompt` it gives those that kvern_model_complete starts from: BOS if the model wants one, and then
/// the text, in which a spelling such as `<|im_end|>` is that control token.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_model_tokenize(
    model: Option<&kvern_model>,
    text: *const c_char,
    as_prompt: bool,
    tokens: *mut u32,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    let tokenize = if as_prompt { Model::try_tokenize_prompt } else { Model::try_tokenize };
    // SAFETY: by the header's rules.
    read(model, |model| unsafe {
        Buffer::new(tokens, capacity, len)?.fill(&tokenize(model, pointers::text(text, "text")?)?)
    })
}

/// Gives the text of tokens, with control tokens spelled out. `len` counts the NUL at its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_model_detokenize(
    model: Option<&kvern_model>,
    tokens: *const u32,
    tokens_len: usize,
    text: *mut c_char,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    read(model, |model| unsafe {
        Buffer::new(text, capacity, len)?.fill_text(&model.detokenize(array(tokens, tokens_len, "tokens")?)?)
    })
}

/// Frees the model.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_model_free(model: Option<Box<kvern_model>>) {
    free(model);
}

/// `options` and the pointers in it must be null or valid.
pub unsafe fn read_model_options(options: *const kvern_model_options) -> Result<ModelOptions> {
    // SAFETY: the contract is the same.
    unsafe {
        let given = sized::read(options, "options")?;
        let (keys, values) = (element_type(given.key_type)?, element_type(given.value_type)?);
        let mut options = ModelOptions::new().offline(given.offline != 0).cache_types(keys, values);
        if given.context > 0 {
            options = options.context(given.context);
        }
        if let Some(handle) = given.device.as_ref() {
            options = options.device(&handle.device);
        }
        if let Some(template) = optional_text(given.chat_template, "chat_template")? {
            options = options.chat_template(template);
        }
        if given.parallel > 0 {
            options = options.parallel(given.parallel);
        }
        if !given.draft_model.is_null() {
            options = options.draft_model(file_path(given.draft_model, "draft_model")?);
        }
        if given.draft_ngrams >= 0 {
            options = options.draft_ngrams(given.draft_ngrams > 0);
        }
        if !given.projector.is_null() {
            options = options.projector(file_path(given.projector, "projector")?);
        }
        if given.image_max_tokens > 0 {
            options = options.image_max_tokens(given.image_max_tokens);
        }
        for &adapter in array(given.adapters, given.adapters_len, "adapters")? {
            options = options.adapter(file_path(adapter, "adapters")?, 1.0);
        }
        options = options.draft_mtp(given.draft_mtp != 0).vision(given.vision != 0);
        Ok(match given.pooling {
            0 => options,
            KVERN_POOLING_MEAN => options.pooling(Pooling::Mean),
            KVERN_POOLING_CLS => options.pooling(Pooling::Cls),
            KVERN_POOLING_LAST => options.pooling(Pooling::Last),
            KVERN_POOLING_RANK => options.pooling(Pooling::Rank),
            other => return Err(Failure::unknown(other, "kvern_pooling")),
        })
    }
}
