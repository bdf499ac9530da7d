//! The fields that steer generation. Every route takes all of them, as llama.cpp's do.

use kvern_runtime::limits::{MAX_CHOICES, MAX_TOP_LOGPROBS};
use kvern_runtime::{CacheUse, Grammar, Input, Request};
use serde_json::json;

use crate::answer::Reports;
use crate::fields::{Field, Fields};
use crate::sampling::{sampling, strings};
use crate::service::Service;
use crate::{Kind, Result, adapters, lazy_grammar};

/// A request for the runtime, as its fields are read.
pub struct Controls {
    pub request: Request,
    pub streams: bool,
    pub reports: Reports,
    /// Whether its grammar is its own, and not the server's.
    has_grammar: bool,
}

impl Controls {
    /// Reads one choice with no scores, as the protocols ask for more in different ways.
    pub fn read(fields: &mut Fields, service: &Service) -> Result<Self> {
        fields.mark_generating();
        let limit =
            fields.take_any(&["max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict"]);
        let limit = limit.map(|field| field.limit()).transpose()?.flatten();
        let stop = fields.take_any(&["stop", "stop_sequences"]).map(strings).transpose()?;
        let defaults = &service.policy.defaults;
        let reuses_cache = fields.get("cache_prompt")?.unwrap_or(true);
        let request = Request {
            sampling: sampling(fields, service)?,
            max_tokens: limit.into_iter().chain(defaults.max_tokens).min(),
            stop: stop.unwrap_or_default(),
            grammar: defaults.grammar.clone(),
            triggers: lazy_grammar::triggers(fields, service)?,
            shown_tokens: lazy_grammar::preserved_tokens(fields, service)?,
            adapter_scales: match fields.take("lora").filter(|list| list.value != json!([])) {
                Some(list) => adapters::scales(list, service)?,
                None => service.adapter_scales(),
            },
            cache: if reuses_cache { CacheUse::Prefix } else { CacheUse::Refresh },
            cache_salt: fields.caller.cache_salt(&fields.get_or_default::<String>("cache_salt")?),
            ..Request::default()
        };
        let reports = Reports {
            progress: fields.get_or_default("return_progress")?,
            timings: fields.get_or_default("timings_per_token")?,
        };
        let mut controls =
            Self { request, reports, streams: fields.get_or_default("stream")?, has_grammar: false };
        controls
            .constrain(fields.get("grammar")?.filter(|text: &String| !text.is_empty()).map(Grammar::Gbnf))?;
        controls.constrain(fields.get("json_schema")?.map(Grammar::JsonSchema))?;
        controls.constrain(response_format(fields.object("response_format")?)?)?;
        controls.read_structured_outputs(fields, "guided_")?;
        let mut structured = fields.object("structured_outputs")?;
        controls.read_structured_outputs(&mut structured, "")?;
        structured.refuse("structural_tag", "")?;
        structured.refuse("whitespace_pattern", "")?;
        structured.refuse("disable_any_whitespace", false)?;
        fields.skip(&[
            "id_slot",
            "metadata",
            "prompt_cache_key",
            "safety_identifier",
            "service_tier",
            "store",
            "user",
        ]);
        Ok(controls)
    }

    pub fn with_input(mut self, input: impl Into<Input>) -> Self {
        self.request.input = input.into();
        self
    }

    pub fn constrain(&mut self, grammar: Option<Grammar>) -> Result<()> {
        let Some(grammar) = grammar else { return Ok(()) };
        if std::mem::replace(&mut self.has_grammar, true) {
            return Err(Kind::Invalid
                .error("give only one of grammar, json_schema, structured_outputs and a response format"));
        }
        self.request.grammar = Some(grammar);
        Ok(())
    }

    /// vLLM's constraints, whose names once began with `guided_`. An empty one asks for nothing.
    fn read_structured_outputs(&mut self, fields: &mut Fields, prefix: &str) -> Result<()> {
        let mut take = |name| {
            let field = fields.take(&format!("{prefix}{name}"));
            field.filter(|field| field.value != "" && field.value != false && field.value != json!([]))
        };
        if let Some(field) = take("json") {
            let schema = match field.value.as_str() {
                Some(text) => serde_json::from_str(text)
                    .map_err(|error| field.error(format!("is not JSON: {error}")))?,
                None => field.value,
            };
            self.constrain(Some(Grammar::JsonSchema(schema)))?;
        }
        self.constrain(
            take("json_object").map(Field::parse::<bool>).transpose()?.map(|_| Grammar::JsonObject),
        )?;
        self.constrain(take("regex").map(Field::parse).transpose()?.map(Grammar::Regex))?;
        self.constrain(take("choice").map(Field::parse).transpose()?.map(Grammar::Choice))?;
        self.constrain(take("grammar").map(Field::parse).transpose()?.map(Grammar::Gbnf))
    }

    pub fn read_choices(&mut self, fields: &mut Fields) -> Result<()> {
        if let Some(field) = fields.take_any(&["n", "n_cmpl"]) {
            self.request.choices = field.integer(1..=MAX_CHOICES as i64)? as usize;
        }
        Ok(())
    }
}

/// How many of the likeliest tokens a field asks for.
pub fn top_len(field: Option<Field>) -> Result<Option<usize>> {
    field.map(|field| Ok(field.integer(0..=MAX_TOP_LOGPROBS as i64)? as usize)).transpose()
}

/// OpenAI puts the schema in an object of its own for chats, and beside the type for responses, as Anthropic does.
pub fn response_format(mut format: Fields) -> Result<Option<Grammar>> {
    let nested = format.object("json_schema")?.get("schema")?;
    let schema = nested.or(format.get("schema")?).map(Grammar::JsonSchema);
    match (format.get::<String>("type")?.as_deref(), schema) {
        (None | Some("text"), None) => Ok(None),
        (Some("json_object"), None) => Ok(Some(Grammar::JsonObject)),
        (Some("json_object" | "json_schema"), schema @ Some(_)) => Ok(schema),
        (Some("json_schema"), None) => Err(format.invalid("schema", "given, as the type is json_schema")),
        _ => Err(format.invalid("type", "json_object, json_schema, or text with no schema")),
    }
}
