//! Writes a model in one of llama.cpp's mixes of types.

mod importance;
mod mix;

use kvern_base::log;
use kvern_files::{TensorEntry, Value};
use kvern_models::{Model, layer_of};
use kvern_quant::DType;
use regex_automata::meta::Regex;

use crate::imatrix::Imatrix;
use crate::rewrite::{Planned, Rewrite, held_type};
use crate::{Error, convert, names};
pub use mix::Mix;
use mix::{Role, Traits, fallback};

const EMBEDDINGS: &str = "token_embd.weight";
const OUTPUT: &str = "output.weight";

/// What to make.
pub struct Request<'a> {
    /// The types.
    pub mix: Mix,
    /// How much each column of each matrix counts, and the name of its file.
    pub imatrix: Option<(&'a Imatrix, &'a str)>,
    /// Whether every matrix takes the mix's usual type.
    pub pure: bool,
    /// Whether a quantised tensor may take another type.
    pub requantize: bool,
    /// Whether `output.weight` keeps its type.
    pub leave_output: bool,
    /// The type for the matrix that gives the logits, in place of the mix's.
    pub head: Option<DType>,
    /// The type for the embeddings. It wins over `head` where they are one matrix.
    pub embeddings: Option<DType>,
    /// Types for the matrices whose names hold a regular expression. The first that matches wins.
    pub patterns: &'a [(String, DType)],
}

/// Whether some mix has matrices of this type.
pub fn is_writable(dtype: DType) -> bool {
    Mix::ALL.iter().any(|mix| mix.usual() == dtype)
}

/// Plans the file. A model with no name takes `name`.
pub fn plan<'a>(model: &'a Model, request: &Request, name: &str) -> Result<Rewrite<'a>, Error> {
    let mut entries: Vec<&TensorEntry> = model.tensors().collect();
    entries.sort_by_key(|entry| layer_of(&entry.name));
    let (traits, patterns) = (traits(model, request), compile(request.patterns, &entries)?);
    let (mut tensors, mut awkward) = (Vec::new(), 0);
    for (&entry, role) in entries.iter().zip(roles(&entries)) {
        let (name, held) = (&*entry.name, held_type(entry)?);
        let row_len = entry.shape.last().copied().unwrap_or(1);
        let asked = (request.embeddings.filter(|_| name.ends_with(EMBEDDINGS)))
            .or(request.head.filter(|_| role == Role::Head))
            .or_else(|| patterns.iter().find(|(pattern, _)| pattern.is_match(name)).map(|rule| rule.1));
        let is_kept = name == "per_layer_model_proj.weight"
            || (name == OUTPUT && request.leave_output)
            // Models are trained in MXFP4, so no other type would be closer.
            || (held == DType::MXFP4 && !request.requantize);
        let dtype = if !names::is_roundable(name, &entry.shape) {
            DType::F32
        } else if is_kept {
            held
        } else {
            let mixed = request.mix.choose(if request.pure { Role::Other } else { role }, row_len, traits);
            let wanted = asked.unwrap_or(mixed);
            if !is_writable(wanted) {
                return Err(Error::Unwritable(wanted));
            }
            awkward += usize::from(!row_len.is_multiple_of(wanted.block_len()));
            fallback(wanted, row_len)
        };
        if held.is_quantised() && dtype.is_quantised() && dtype != held && !request.requantize {
            let advice = "start from 16 bits, or accept more error with --allow-requantize";
            return Err(Error::Tensor(name.into(), format!("is {held} already: {advice}")));
        }
        let is_searched = dtype.is_quantised() && dtype != held;
        let imatrix = request.imatrix.map(|(imatrix, _)| imatrix);
        let importance = if is_searched { importance::of(model, entry, role, imatrix)? } else { None };
        tensors.push(Planned { name, shape: &entry.shape, dtype, importance });
    }
    if awkward > 0 {
        log::warn!("rows that are not whole blocks take a larger type, in {awkward} of the tensors");
    }
    let mut metadata = convert::metadata(model, &tensors, name);
    if let Some((imatrix, file)) = request.imatrix {
        importance::check_cover(&tensors, imatrix)?;
        imatrix.describe(file, &mut metadata);
    }
    Ok(Rewrite::new(model, metadata, request.mix.file_type(), tensors))
}

/// The role of each of `entries`, which are in the order of their layers.
fn roles(entries: &[&TensorEntry]) -> Vec<Role> {
    let holds_values = |name: &str| name.ends_with("attn_v.weight") || name.ends_with("attn_qkv.weight");
    let names = entries.iter().map(|entry| &*entry.name);
    let is_tied = names.clone().all(|name| name != OUTPUT);
    let (count, mut seen) = (names.clone().filter(|name| holds_values(name)).count(), 0);
    let role = |name: &str| match layer_of(name) {
        None if name == OUTPUT || (is_tied && name.ends_with(EMBEDDINGS)) => Role::Head,
        None if name.ends_with(EMBEDDINGS) => Role::Embeddings,
        Some(_) if holds_values(name) => {
            seen += 1;
            Role::Values { index: seen - 1, count }
        }
        Some(_) if name.ends_with("attn_k.weight") => Role::Keys,
        Some(_) if name.ends_with("attn_output.weight") => Role::AttentionOutput,
        Some(layer) if name.contains("ffn_down") => Role::Down { layer },
        _ => Role::Other,
    };
    names.map(role).collect()
}

fn traits(model: &Model, request: &Request) -> Traits {
    let architecture = model.config().architecture;
    // Where a count differs by layer, llama.cpp takes the first.
    let count = |key: &str| {
        let first = match model.metadata().value(&format!("{architecture}.{key}"))? {
            Value::Array(counts) => counts.get(0)?,
            count => count.clone(),
        };
        usize::try_from(first.as_integer()?).ok()
    };
    let (layers, heads) = (count("block_count").unwrap_or(0), count("attention.head_count").unwrap_or(0));
    let sharers = heads.checked_div(count("attention.head_count_kv").unwrap_or(heads)).unwrap_or(0);
    Traits {
        layers,
        experts: count("expert_count").unwrap_or(0),
        shares_values: sharers >= 4,
        is_70b: layers == 80 && (architecture == "qwen2" || (architecture == "llama" && sharers > 1)),
        has_importance: request.imatrix.is_some(),
    }
}

fn compile(patterns: &[(String, DType)], entries: &[&TensorEntry]) -> Result<Vec<(Regex, DType)>, Error> {
    let compile = |(text, dtype): &(String, DType)| {
        let fault = |why| Error::Pattern(text.clone(), why);
        let pattern = Regex::new(text).map_err(|_| fault("is not a regular expression"))?;
        let mut matrices = entries.iter().filter(|entry| names::is_roundable(&entry.name, &entry.shape));
        let is_used = matrices.any(|entry| pattern.is_match(&entry.name));
        if is_used { Ok((pattern, *dtype)) } else { Err(fault("matches no tensor that can be quantised")) }
    };
    patterns.iter().map(compile).collect()
}
