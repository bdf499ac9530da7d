//! Tiny models whose answers are known, and the prompts that their template writes.

use kvern_files::{Strings, Value};
use kvern_models::testing::{CONTROL_TOKENS, Contents, TinyModel};
use kvern_quant::DType;
use kvern_text::ChatTemplate;

use crate::call::Folder;

pub const BOS: u32 = 0;
pub const TURN_END: u32 = 2;

/// A call whose answer changes with any mistake in a [`random`] model.
pub const GREEDY: &str = "-p quern -n 12 --temp 0 --ignore-eos";

pub fn random() -> Contents {
    TinyModel::default().contents()
}

/// The tokens in the generation prompt of a [`forgetful`] model, which are more than a page.
pub const OPENING_LEN: usize = 51;

/// A sliding and a recurrent model. Their template opens an answer with text that it leaves out of later prompts.
pub fn forgetful() -> [Contents; 2] {
    let template = ChatTemplate::CHATML.replace("{% endif %}", &format!("{}{{% endif %}}", "7".repeat(40)));
    ["gemma3", "qwen35"].map(|architecture| {
        let model = TinyModel { architecture, ..TinyModel::default() }.contents();
        with_key(model, "tokenizer.chat_template", template.as_str())
    })
}

pub fn greedy_answer(folder: &Folder, model: &str) -> String {
    folder.kvern(&format!("run {model} {GREEDY}")).succeeds().out
}

/// One token for each byte of `text`.
pub fn bytes(text: &str) -> Vec<u32> {
    text.bytes().map(|byte| CONTROL_TOKENS.len() as u32 + u32::from(byte)).collect()
}

/// A model that says `text`, in which no byte repeats, and ends its turn.
pub fn saying(text: &str) -> Contents {
    reciting(&[bytes(text), vec![TURN_END]].concat())
}

/// A model that says "abab" and so on, for longer than any test runs.
pub fn endless() -> Contents {
    with_key(reciting(&bytes("aba")), "llama.context_length", 1_u32 << 18)
}

/// A model that follows a line end with the first of `tokens`, and each of them with the next.
///
/// Its layers add nothing, and a token's row in its head is the sum of the embeddings that it follows.
pub fn reciting(tokens: &[u32]) -> Contents {
    let tiny = TinyModel { layers: 1, ffn_width: 32, heads: 1, kv_heads: 1, ..TinyModel::default() };
    let (mut model, width) = (tiny.contents(), tiny.width as usize);
    scale(&mut model, "blk.0.attn_output.weight", 0.0);
    scale(&mut model, "blk.0.ffn_down.weight", 0.0);
    let embeddings = DType::F32.decode_to_vec(&model.tensors["token_embd.weight"].data);
    let mut head = vec![0.0; embeddings.len()];
    let chain = [&bytes("\n"), tokens].concat();
    for pair in chain.windows(2) {
        let [before, after] = [pair[0], pair[1]].map(|token| token as usize * width);
        (0..width).for_each(|column| head[after + column] += embeddings[before + column]);
    }
    model.tensors["output.weight"].data = DType::F32.encode_to_vec(&head).into();
    model
}

pub fn scale(model: &mut Contents, name: &str, factor: f32) {
    let tensor = &mut model.tensors[name];
    let values: Vec<f32> = tensor.dtype.decode_to_vec(&tensor.data).iter().map(|x| x * factor).collect();
    tensor.data = tensor.dtype.encode_to_vec(&values).into();
}

pub fn with_key(mut model: Contents, key: &str, value: impl Into<Value>) -> Contents {
    model.metadata.insert(key, value);
    model
}

/// Spells the first tokens another way.
pub fn respelled(model: Contents, spellings: &[&str]) -> Contents {
    let old: &Strings = model.metadata.require("tokenizer.ggml.tokens").unwrap();
    let new: Strings = spellings.iter().copied().chain(old.iter().skip(spellings.len())).collect();
    with_key(model, "tokenizer.ggml.tokens", new)
}

/// The prompt for these pairs of a role and its text.
pub fn chatml(turns: &[(&str, &str)]) -> String {
    let turns = turns.iter().map(|(role, text)| format!("<|im_start|>{role}\n{text}<|im_end|>\n"));
    turns.collect::<String>() + "<|im_start|>assistant\n"
}

/// A BERT with a ranking head, and a context of 64 tokens.
pub fn encoder() -> Contents {
    TinyModel { architecture: "bert", context_length: 64, ..TinyModel::default() }.contents()
}

/// It puts `Q:` before a query, and by default `D:`.
pub fn prompted_encoder() -> Contents {
    let mut contents = encoder();
    for (key, value) in [("prompt.query", "Q:"), ("prompt.document", "D:"), ("default_prompt", "document")] {
        contents.metadata.insert(format!("tokenizer.kvern.{key}"), value);
    }
    contents
}
