//! Writes a model as one GGUF file, with the types that llama.cpp's converter would choose.

use kvern_files::{Metadata, TensorEntry, Value};
use kvern_models::{Model, ProjectorFiles};
use kvern_quant::DType;

use crate::quantize::Mix;
use crate::rewrite::{Planned, Rewrite, held_type};
use crate::{Error, names};

/// The types that matrices can take.
pub const TYPES: [Mix; 4] = [Mix::F32, Mix::F16, Mix::BF16, Mix::Q8_0];
/// The `general.file_type` of a model whose experts are MXFP4.
const MXFP4_EXPERTS: u32 = 38;

/// Plans the file. Matrices take `mix`, which is one of [`TYPES`], or else the model's own 16-bit type.
/// A model with no name takes `name`.
pub fn plan<'a>(model: &'a Model, mix: Option<Mix>, name: &str) -> Result<Rewrite<'a>, Error> {
    let (tensors, file_type) = choose_types(&Vec::from_iter(model.tensors()), mix)?;
    Ok(Rewrite::new(model, metadata(model, &tensors, name), file_type, tensors))
}

/// The same for an `mmproj` file.
pub fn plan_projector<'a>(
    projector: &'a ProjectorFiles,
    mix: Option<Mix>,
    name: &str,
) -> Result<Rewrite<'a>, Error> {
    let (tensors, file_type) = choose_types(&Vec::from_iter(projector.tensors()), mix)?;
    let mut metadata = with_strict_widths(projector.metadata(), "clip");
    metadata.insert("general.name", name);
    Ok(Rewrite::new(projector, metadata, file_type, tensors))
}

/// Each tensor's type, and the `general.file_type` of them all.
fn choose_types<'a>(entries: &[&'a TensorEntry], mix: Option<Mix>) -> Result<(Vec<Planned<'a>>, u32), Error> {
    let is_bf16 = || entries.iter().any(|entry| entry.shape.len() > 1 && entry.dtype() == Some(DType::BF16));
    let mix = mix.unwrap_or_else(|| if is_bf16() { Mix::BF16 } else { Mix::F16 });
    let (wanted, mut file_type) = (mix.usual(), mix.file_type());

    let mut tensors = Vec::new();
    for entry in entries {
        let held = held_type(entry)?;
        let dtype = if held == DType::MXFP4 {
            file_type = MXFP4_EXPERTS;
            held
        } else if !names::is_roundable(&entry.name, &entry.shape) {
            DType::F32
        } else if entry.name == "mm.input_projection.weight" && wanted.block_len() > 1 {
            // Readers transpose it.
            DType::F16
        } else if entry.shape.last().is_some_and(|row| row.is_multiple_of(wanted.block_len())) {
            wanted
        } else {
            DType::F16
        };
        tensors.push(Planned { name: &entry.name, shape: &entry.shape, dtype, importance: None });
    }
    Ok((tensors, file_type))
}

/// The model's keys, with a name and a size if it has none.
pub(crate) fn metadata(model: &Model, tensors: &[Planned], name: &str) -> Metadata {
    let mut metadata = with_strict_widths(model.metadata(), model.config().architecture);
    let parameters = tensors.iter().map(Planned::len).sum();
    for (key, value) in [("type", "model"), ("name", name), ("size_label", &size_label(parameters))] {
        let key = format!("general.{key}");
        if metadata.value(&key).is_none() {
            metadata.insert(key, value);
        }
    }
    metadata
}

/// llama.cpp reads a model's counts only as `u32`, and its other numbers only as `f32`.
fn with_strict_widths(metadata: &Metadata, architecture: &str) -> Metadata {
    let mut strict = Metadata::default();
    for (key, value) in metadata.iter() {
        let is_read = key.starts_with(architecture) || key.starts_with("tokenizer.ggml.");
        let value = match (value, value.as_integer().map(u32::try_from)) {
            (&Value::F64(number), _) if is_read => Value::F32(number as f32),
            (_, Some(Ok(count))) if is_read => Value::U32(count),
            _ => value.clone(),
        };
        strict.insert(key, value);
    }
    strict
}

/// A count of parameters as model names give it, such as `135M` or `1.2B`.
fn size_label(parameters: usize) -> String {
    let units = [(1e12, 'T'), (1e9, 'B'), (1e6, 'M')];
    let (size, unit) = units.into_iter().find(|unit| parameters as f64 >= unit.0).unwrap_or((1e3, 'K'));
    let count = parameters as f64 / size;
    format!("{count:.*}{unit}", usize::from(count < 9.95))
}
