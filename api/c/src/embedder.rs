//! Embedding and ranking.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use kvern::{EmbedOptions, Embedder};

use crate::handle::{create, free};
use crate::model::{kvern_model_options, read_model_options};
use crate::pointers::{Buffer, file_path, given, optional_text, store, text, texts};
use crate::sized::{self, Growing};
use crate::status::{guard, kvern_status};

/// A model that turns texts into vectors or, if it is a reranker, scores documents for a query.
///
/// Any number of threads may use it at once, and their texts are batched.
pub struct kvern_embedder(Embedder);

/// What is made of an embedding: `kvern_embed_options options = {.size = sizeof options, .dimensions = 128};`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvern_embed_options {
    pub size: usize,
    /// Keeps only this many numbers from the start; 0 keeps all.
    pub dimensions: usize,
    /// Unless this is 0, a vector is not scaled to unit length.
    pub unscaled: i32,
    /// Which of the model's prompts goes before each text, such as "query". NULL is its default one, and "" is none.
    pub prompt_name: *const c_char,
}

// SAFETY: it has only integers and a raw pointer, which ends it.
unsafe impl Growing for kvern_embed_options {
    const DEFAULT: Self = Self { size: 0, dimensions: 0, unscaled: 0, prompt_name: std::ptr::null() };
}

/// Loads what kvern_model_load takes, or an encoder such as BERT. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_embedder_load(
    source: *const c_char,
    options: *const kvern_model_options,
    embedder: Option<&mut MaybeUninit<*mut kvern_embedder>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    create(embedder, || unsafe {
        let options = read_model_options(options)?;
        Ok(kvern_embedder(Embedder::load_with(file_path(source, "source")?, &options)?))
    })
}

/// Gives the numbers in a whole embedding.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_embedder_dimensions(
    embedder: Option<&kvern_embedder>,
    dimensions: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    guard(|| store(dimensions, given(embedder, "embedder")?.0.dimensions(), "dimensions"))
}

/// Gives a vector for each text, one after another. `capacity` is exactly their numbers in all. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_embedder_embed(
    embedder: Option<&kvern_embedder>,
    inputs: *const *const c_char,
    inputs_len: usize,
    options: *const kvern_embed_options,
    vectors: *mut f32,
    capacity: usize,
) -> kvern_status {
    // SAFETY: by the header's rules.
    guard(|| unsafe {
        let (embedder, wanted) = (&given(embedder, "embedder")?.0, sized::read(options, "options")?);
        let mut options = EmbedOptions::new().normalize(wanted.unscaled == 0);
        if wanted.dimensions > 0 {
            options = options.dimensions(wanted.dimensions);
        }
        if let Some(name) = optional_text(wanted.prompt_name, "prompt_name")? {
            options = options.prompt_name(name);
        }
        let buffer = Buffer::new(vectors, capacity, None)?;
        buffer.fill(&embedder.embed_with(&texts(inputs, inputs_len, "inputs")?, &options)?.concat())
    })
}

/// Gives the relevance of each document in `scores`, which has `documents_len` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_embedder_rerank(
    embedder: Option<&kvern_embedder>,
    query: *const c_char,
    documents: *const *const c_char,
    documents_len: usize,
    scores: *mut f32,
) -> kvern_status {
    // SAFETY: by the header's rules.
    guard(|| unsafe {
        let (embedder, buffer) = (&given(embedder, "embedder")?.0, Buffer::new(scores, documents_len, None)?);
        buffer.fill(&embedder.rerank(text(query, "query")?, &texts(documents, documents_len, "documents")?)?)
    })
}

/// Frees the embedder.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_embedder_free(embedder: Option<Box<kvern_embedder>>) {
    free(embedder);
}
