//! Reads the requests for an answer.

use std::collections::HashSet;

use kvern_runtime::{Grammar, Infill, Input, Piece, Role, Text};
use serde_json::Value;

use crate::content::Content;
use crate::controls::{Controls, top_len};
use crate::conversation::{Conversation, role};
use crate::fields::{Field, Fields};
use crate::models::Lease;
use crate::{Result, prompts};

/// So many results of one turn are matched to their calls by name, and any more by their order.
const MAX_MATCHED: usize = 64;
/// The options that say how Ollama loads a model, and those that it no longer reads. The context is the server's.
const LOADING_OPTIONS: &[&str] = &[
    "draft_num_predict",
    "embedding_only",
    "f16_kv",
    "logits_all",
    "low_vram",
    "main_gpu",
    "num_batch",
    "num_ctx",
    "num_gpu",
    "num_keep",
    "num_thread",
    "numa",
    "penalize_newline",
    "tfs_z",
    "use_mlock",
    "use_mmap",
    "vocab_only",
];

/// What both routes have. The options have the names of llama.cpp's fields, but for `num_predict`.
pub fn controls(fields: &mut Fields, service: &Lease) -> Result<Controls> {
    let mut options = fields.object("options")?.sent_by(fields.caller);
    let mut controls = Controls::read(&mut options, service)?;
    let limit = options.take("num_predict").map(|field| field.integer(i64::MIN..=i64::MAX)).transpose()?;
    let limit = limit.and_then(|tokens| usize::try_from(tokens).ok()).filter(|&tokens| tokens > 0);
    controls.request.max_tokens = limit.into_iter().chain(controls.request.max_tokens).min();
    options.skip(LOADING_OPTIONS);
    options.finish()?;

    controls.streams = fields.get("stream")?.unwrap_or(true);
    controls.constrain(fields.take("format").filter(|field| field.value != "").map(format).transpose()?)?;
    let top_len = top_len(fields.take("top_logprobs"))?.unwrap_or(0);
    controls.request.logprobs = fields.get_or_default::<bool>("logprobs")?.then_some(top_len);
    controls.request.drops_turns = fields.get("truncate")?.unwrap_or(true);
    fields.skip(&["keep_alive", "name", "shift"]);
    Ok(controls)
}

fn format(field: Field) -> Result<Grammar> {
    match field.value {
        Value::Object(_) => Ok(Grammar::JsonSchema(field.value)),
        _ if field.value == "json" => Ok(Grammar::JsonObject),
        _ => Err(field.invalid("\"json\" or a JSON Schema")),
    }
}

pub fn chat(fields: &mut Fields, service: &Lease) -> Result<Input> {
    let mut conversation = start(fields, service)?;
    for message in fields.objects("messages")? {
        add_message(&mut conversation, message)?;
    }
    conversation.offer_functions(fields)?;
    conversation.continue_last();
    conversation.finish("messages").map(Input::from)
}

pub fn generate(fields: &mut Fields, service: &Lease) -> Result<Input> {
    fields.refuse("template", "")?;
    let (prompt, suffix): (String, String) =
        (fields.get_or_default("prompt")?, fields.get_or_default("suffix")?);
    let mut earlier =
        fields.take("context").map(|field| prompts::tokens(field, service)).transpose()?.unwrap_or_default();
    let (mut conversation, system) = (start(fields, service)?, fields.get_or_default::<String>("system")?);
    // As in Ollama, a model that has no template continues the prompt.
    let is_raw =
        fields.get_or_default("raw")? || service.card.description.template.is_none() && system.is_empty();
    if is_raw || !suffix.is_empty() || !earlier.is_empty() {
        fields.refuse("images", Vec::<Value>::new())?;
    }
    if !suffix.is_empty() {
        return Ok(Input::Infill(Infill { prefix: prompt, suffix, files: Vec::new() }));
    }
    if is_raw && !system.is_empty() {
        return Err(fields.invalid("system", "left out of a raw prompt"));
    }
    if is_raw {
        let earlier = (!earlier.is_empty()).then_some(Piece::Tokens(earlier));
        return Ok(Input::prompt(Text(earlier.into_iter().chain([Piece::String(prompt)]).collect())));
    }
    if !system.is_empty() {
        conversation.push(Role::System, Content { text: system, ..Content::default() });
    }
    let mut content = Content { text: prompt, ..Content::default() };
    content.show(fields.take("images"), conversation.pictures(Role::User))?;
    conversation.push(Role::User, content);
    let chat = conversation.finish("prompt")?;
    if earlier.is_empty() {
        return Ok(chat.into());
    }
    earlier.extend(service.tokenize_without_bos(&chat)?);
    Ok(Input::prompt(earlier))
}

fn start(fields: &mut Fields, service: &Lease) -> Result<Conversation> {
    let mut conversation = Conversation::start(fields, service)?;
    match fields.take("think") {
        Some(Field { value: Value::Bool(thinks), .. }) => conversation.options.thinking = Some(thinks),
        level => conversation.read_effort(level)?,
    }
    Ok(conversation)
}

fn add_message(conversation: &mut Conversation, mut fields: Fields) -> Result<()> {
    let role = role(&mut fields)?;
    let mut content = Content::read(fields.take("content"), None)?;
    content.show(fields.take("images"), conversation.pictures(role))?;
    let call_id = fields.get::<String>("tool_call_id")?.filter(|id| !id.is_empty());
    let tool_name: Option<String> = fields.get("tool_name")?;
    let call_id = call_id.or_else(|| unanswered_call(conversation, &tool_name?));
    let message = conversation.push(role, content);
    message.call_id = call_id;
    if role == Role::Assistant {
        message.reasoning = fields.get_or_default("thinking")?;
        for (index, mut call) in fields.objects("tool_calls")?.into_iter().enumerate() {
            let mut function = call.need("function")?.object()?;
            let id = call.get("id")?.filter(|id: &String| !id.is_empty());
            let id = id.unwrap_or_else(|| format!("call_{}_{index}", conversation.messages.len()));
            conversation.push_call(id, function.require("name")?, function.get("arguments")?);
        }
    }
    Ok(())
}

/// The id of the first call to a tool in the latest turn that has no result yet. Most clients send no ids.
fn unanswered_call(conversation: &Conversation, tool: &str) -> Option<String> {
    let recent = &conversation.messages[conversation.messages.len().saturating_sub(MAX_MATCHED)..];
    let turn = recent.iter().rposition(|message| message.role != Role::Tool)?;
    let (turn, results) = recent[turn..].split_first()?;
    let answered = HashSet::<_>::from_iter(results.iter().flat_map(|result| &result.call_id));
    turn.calls
        .iter()
        .take(MAX_MATCHED)
        .find(|call| call.name == tool && !answered.contains(&call.id))
        .map(|call| call.id.clone())
}
