//! The fields that change an answer in llama.cpp, vLLM or OpenAI's API. A route that does not read one refuses it,
//! unless its value asks for nothing.

use serde_json::Value;

/// Whether a field's value asks for nothing. `None` if the field is not one of these.
pub fn is_off(name: &str, value: &Value) -> Option<bool> {
    let number = value.as_f64();
    let at_most = |bound| number.is_some_and(|number| number <= bound);
    let is_empty = match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        _ => *value == false,
    };
    Some(match name {
        "min_tokens" | "n_indent" | "n_probs" | "t_max_predict_ms" | "top_logprobs" => {
            is_empty || at_most(0.0)
        }
        "reasoning_budget_tokens" | "thinking_budget_tokens" | "thinking_token_budget" => {
            number.is_some_and(|number| number < 0.0)
        }
        "best_of" | "min_keep" | "n" | "n_cmpl" => at_most(1.0),
        "include_reasoning" | "skip_special_tokens" => *value == true,
        "function_call" => *value == "none" || *value == "auto",
        "reasoning_format" => *value == "auto" || *value == "deepseek",
        "add_special_tokens"
        | "allowed_token_ids"
        | "audio"
        | "bad_words"
        | "chat_template"
        | "documents"
        | "echo"
        | "guided_whitespace_pattern"
        | "include_stop_str_in_output"
        | "logits_processors"
        | "logprob_token_ids"
        | "logprobs"
        | "post_sampling_probs"
        | "prompt_embeds"
        | "prompt_logprobs"
        | "reasoning_budget_message"
        | "repetition_detection"
        | "response_fields"
        | "return_token_ids"
        | "return_tokens_as_token_ids"
        | "stop_token_ids"
        | "structural_tag"
        | "suffix"
        | "truncate_prompt_tokens"
        | "use_beam_search"
        | "vllm_xargs" => is_empty,
        "web_search_options" => false,
        // These only tune something that another field would have to turn on.
        "length_penalty" | "spaces_between_special_tokens" => true,
        _ => return None,
    })
}
