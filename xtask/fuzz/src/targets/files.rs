//! Model files. An input is a header, which zeros follow, so that mutations are not spent on weights.

use std::fs;
use std::io::Write;

use kvern_files::{Gguf, Safetensors, TensorEntry};
use kvern_models::Model;
use kvern_plan::Reference;
use kvern_runtime::{Builder, Chat, Event, Input, Message, Options, Request};
use tempfile::NamedTempFile;

use super::{listed, speck};

const GGUF_DATA: u64 = 256 << 10;
const SAFETENSORS_DATA: u64 = 64;

pub fn gguf(input: &[u8]) -> bool {
    let file = file(input, 0);
    if let Ok(gguf) = Gguf::open(file.path()) {
        gguf.tensors().for_each(check_tensor);
    }
    file.as_file().set_len(input.len() as u64 + GGUF_DATA).unwrap();
    Model::open(file.path()).is_ok_and(|model| !model.config().generates() || answer(model).is_ok())
}

pub fn gguf_seeds() -> Vec<Vec<u8>> {
    let header = |architecture| {
        let (contents, file) = (speck(architecture).contents(), file(&[], 0));
        contents.write(file.path());
        let data: usize =
            contents.tensors.values().map(|tensor| tensor.data.len().next_multiple_of(32)).sum();
        let whole = fs::read(file.path()).unwrap();
        whole[..whole.len().next_multiple_of(32) - data].to_vec()
    };
    ["llama", "qwen3moe", "qwen35moe", "gemma2", "gemma4", "gpt-oss", "phi3", "gpt2", "bert"]
        .map(header)
        .into()
}

pub fn answer(model: Model) -> Result<(), kvern_runtime::Error> {
    let mut builder = Builder::new(model.into());
    builder.options = Options { context: Some(8), chunk: 2, ..Options::default() };
    let sampling = builder.sampling()?;
    let runtime = builder.load(&Reference)?;
    let mut prompt =
        runtime.tokenize_chat(&Chat { messages: vec![Message::user("the é")], ..Chat::default() })?;
    prompt.truncate(2);
    let request =
        Request { input: Input::prompt(prompt), sampling, max_tokens: Some(1), ..Request::default() };
    match runtime.run(request)?.flat_map(|update| update.events).last() {
        Some(Event::Failed(kvern_runtime::Error::Internal(message))) => panic!("{message}"),
        Some(Event::Failed(error)) => Err(error),
        _ => Ok(()),
    }
}

/// The input is tried as a whole file too, where its first bytes are the header's length.
pub fn safetensors(input: &[u8]) -> bool {
    let open = |file: NamedTempFile| {
        Safetensors::open(file.path()).map(|file| file.tensors().for_each(check_tensor))
    };
    _ = open(file(input, 0));
    open(file(&[&(input.len() as u64).to_le_bytes(), input].concat(), SAFETENSORS_DATA)).is_ok()
}

pub fn safetensors_seeds() -> Vec<Vec<u8>> {
    listed(
        r#"[
        {"__metadata__": {"format": "pt"}, "a": {"dtype": "F32", "shape": [2, 4], "data_offsets": [0, 32]},
         "b": {"dtype": "BF16", "shape": [16], "data_offsets": [32, 64]}},
        {"a": {"dtype": "U8", "shape": [62], "data_offsets": [0, 62]},
         "b": {"dtype": "F16", "shape": [], "data_offsets": [62, 64]},
         "c": {"dtype": "I32", "shape": [0, 3], "data_offsets": [64, 64]}}
        ]"#,
    )
}

fn check_tensor(entry: &TensorEntry) {
    if let Some(tensor) = entry.stored() {
        let len = tensor.shape.iter().fold(1_usize, |len, &dim| len.saturating_mul(dim));
        assert_eq!(tensor.dtype.decode_to_vec(&tensor.data).len(), len, "{}", entry.name);
    }
}

fn file(bytes: &[u8], zeros: u64) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file.as_file().set_len(bytes.len() as u64 + zeros).unwrap();
    file
}
