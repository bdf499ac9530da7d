//! Ollama's Gemma 3, EmbeddingGemma and Gemma 4.

use kvern_files::Strings;

use super::file::File;
use crate::error::Fault;
use crate::rope::{BASE, FACTOR, KIND};

const EPSILON: &str = "attention.layer_norm_rms_epsilon";
const TOKENIZER: &str = "tokenizer.ggml.model";
const TEMPLATE: &str = "tokenizer.chat_template";

/// Gemma 3 reaches this context only with scaled RoPE, which Ollama's converter leaves unsaid.
const SCALED_CONTEXT: usize = 131_072;

/// Ollama keeps templates outside its files. Instructions are folded into the user's turn, as Gemma wants.
const TURNS: &str = "{{ bos_token }}{% for message in messages %}\
    {{ raise_exception('Gemma has no such role') if message.role not in ['user', 'assistant'] }}\
    <start_of_turn>{{ 'user' if message.role == 'user' else 'model' }}\n{{ message.content | trim }}<end_of_turn>\n\
    {% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}";

pub(super) fn gemma_3(file: &mut File) -> Result<(), Fault> {
    let embeds = file.weights.has("dense.0.weight");
    let markers =
        ["rope.global.freq_base", "rope.local.freq_base", "mm.tokens_per_image", "vision.block_count"];
    let is_variant = embeds
        || markers.iter().any(|key| file.has(key))
        || !file.has(EPSILON)
        || file.metadata.value("tokenizer.ggml.add_padding_token").is_some();
    if !is_variant {
        return Ok(());
    }
    file.rename_key("rope.global.freq_base", BASE);
    file.assume(BASE, 1e6_f32);
    file.assume(EPSILON, 1e-6_f32);
    if embeds {
        embedding_gemma(file);
    } else {
        if file.get("context_length")? >= Some(SCALED_CONTEXT) {
            file.assume(KIND, "linear");
            file.assume(FACTOR, 8_f32);
        }
        if file.metadata.value(TEMPLATE).is_none() {
            file.metadata.insert(TEMPLATE, TURNS);
        }
    }
    drop_tokens_without_embeddings(file)
}

fn embedding_gemma(file: &mut File) {
    file.rename_architecture("gemma-embedding");
    file.remove("attention.causal");
    file.remove("attention.sliding_window_pattern");
    file.rename_modules("norm", "output_norm");
    for (from, to) in [("dense.0", "dense_2"), ("dense.1", "dense_3")] {
        file.rename_modules(from, to);
        file.measure(&format!("{to}_feat_out"), &format!("{to}.weight"), 0);
        file.measure(&format!("{to}_feat_in"), &format!("{to}.weight"), 1);
    }
}

fn drop_tokens_without_embeddings(file: &mut File) -> Result<(), Fault> {
    let [tokens, scores, kinds] =
        ["tokens", "scores", "token_type"].map(|key| format!("tokenizer.ggml.{key}"));
    let Some(table) = file.weights.tensors.get("token_embd.weight") else { return Ok(()) };
    let (rows, metadata) = (table.len(0)?, &mut *file.metadata);
    let kept: Strings = metadata.require::<&Strings>(&tokens)?.iter().take(rows).collect();
    metadata.insert(tokens, kept);
    if let Some(list) = metadata.get::<Vec<f32>>(&scores)? {
        metadata.insert(scores, Vec::from_iter(list.into_iter().take(rows)));
    }
    if let Some(list) = metadata.get::<Vec<i32>>(&kinds)? {
        metadata.insert(kinds, Vec::from_iter(list.into_iter().take(rows)));
    }
    Ok(())
}

pub(super) fn gemma_4(file: &mut File) {
    let has_merges = file.metadata.value("tokenizer.ggml.merges").is_some();
    if has_merges && matches!(file.metadata.get(TOKENIZER), Ok(Some("llama"))) {
        file.metadata.insert(TOKENIZER, "gemma4");
    }
    file.rename_tensors("ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale");
    file.drop_tensors("model.vision_tower.");
}
