//! The fields that steer generation. Every route takes all of them, as llama.cpp's do.

use std::ops::RangeInclusive;

use kvern_engine::{Grammar, Penalties, Sampling};
use kvern_text::EncodeOptions;
use serde_json::{Value, json};

use crate::fields::{Field, Fields};
use crate::service::Service;
use crate::{Kind, Result};

const MAX_CHOICES: i64 = 128;
const MAX_TOP_LOGPROBS: i64 = 100;
const MAX_BIASES: usize = 1 << 14;
const MAX_STRINGS: usize = 256;
const MAX_STRING_BYTES: usize = 1024;

const FRACTION: RangeInclusive<f32> = 0.0..=1.0;

/// How to answer a prompt.
pub struct Controls {
    pub sampling: Sampling,
    pub max_tokens: Option<usize>,
    pub stop: Vec<String>,
    pub grammar: Option<Grammar>,
    pub reuses_cache: bool,
    /// The part of the prefix cache that it reads and fills.
    pub cache_scope: [u8; 32],
    pub streams: bool,
    /// Answers for each prompt.
    pub choices: usize,
    /// Scores each token, with this many of the likeliest.
    pub logprobs: Option<usize>,
    pub scores_prompt: bool,
    /// Control tokens whose spelling is kept, so that a stop string can match it.
    pub shown: Vec<u32>,
}

impl Controls {
    /// Reads one choice with no scores, as the protocols ask for more in different ways.
    pub fn read(fields: &mut Fields, service: &Service) -> Result<Self> {
        fields.mark_generating();
        let limit =
            fields.take_any(&["max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict"]);
        let limit = limit.map(|field| field.limit()).transpose()?.flatten();
        let stop = fields.take_any(&["stop", "stop_sequences"]).map(strings).transpose()?;
        let mut controls = Self {
            sampling: sampling(fields, service)?,
            max_tokens: limit.into_iter().chain(service.offer.max_tokens).min(),
            stop: stop.unwrap_or_default(),
            grammar: None,
            reuses_cache: fields.get("cache_prompt")?.unwrap_or(true),
            cache_scope: fields.caller.cache_scope(&fields.get_or_default::<String>("cache_salt")?),
            streams: fields.get_or_default("stream")?,
            choices: 1,
            logprobs: None,
            scores_prompt: false,
            shown: Vec::new(),
        };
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
        fields.get::<String>("model")?;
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

    pub fn constrain(&mut self, grammar: Option<Grammar>) -> Result<()> {
        if grammar.is_some() && self.grammar.is_some() {
            return Err(Kind::Invalid
                .error("give only one of grammar, json_schema, structured_outputs and a response format"));
        }
        self.grammar = self.grammar.take().or(grammar);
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
            self.choices = field.integer(1..=MAX_CHOICES)? as usize;
        }
        Ok(())
    }
}

/// How many of the likeliest tokens a field asks for.
pub fn top_len(field: Option<Field>) -> Result<Option<usize>> {
    field.map(|field| Ok(field.integer(0..=MAX_TOP_LOGPROBS)? as usize)).transpose()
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

fn sampling(fields: &mut Fields, service: &Service) -> Result<Sampling> {
    let mut sampling = service.offer.sampling.clone();
    for (names, setting, range) in [
        (&["temperature"][..], &mut sampling.temperature, 0.0..=100.0),
        (&["top_p"], &mut sampling.top_p, FRACTION),
        (&["min_p"], &mut sampling.min_p, FRACTION),
        (&["typical_p"], &mut sampling.typical, FRACTION),
        (&["xtc_probability"], &mut sampling.xtc_probability, FRACTION),
        (&["xtc_threshold"], &mut sampling.xtc_threshold, FRACTION),
        (&["repeat_penalty", "repetition_penalty"], &mut sampling.penalties.repeat, 0.01..=100.0),
        (&["presence_penalty"], &mut sampling.penalties.presence, -2.0..=2.0),
        (&["frequency_penalty"], &mut sampling.penalties.frequency, -2.0..=2.0),
        (&["dry_multiplier"], &mut sampling.dry.multiplier, 0.0..=100.0),
        (&["dry_base"], &mut sampling.dry.base, 0.0..=100.0),
    ] {
        *setting = fields.take_any(names).map_or(Ok(*setting), |field| field.number(range))?;
    }
    // As in llama.cpp, such a base stands for the default.
    if sampling.dry.base < 1.0 {
        sampling.dry.base = service.offer.sampling.dry.base;
    }
    for (name, setting) in [
        ("top_k", &mut sampling.top_k),
        ("repeat_last_n", &mut sampling.penalties.window),
        ("dry_penalty_last_n", &mut sampling.dry.window),
        ("dry_allowed_length", &mut sampling.dry.allowed_length),
    ] {
        *setting = fields.take(name).map_or(Ok(Some(*setting)), |field| field.limit())?.unwrap_or(usize::MAX);
    }
    if let Some(field) = fields.take("seed") {
        let seed = field.integer(i64::MIN..=i64::MAX)?;
        sampling.seed = (seed != -1).then(|| field.value.as_u64().unwrap_or(seed.cast_unsigned()));
    }
    if let Some(field) = fields.take("dry_sequence_breakers") {
        sampling.dry.breakers = strings(field)?;
    }
    if let Some(field) = fields.take("logit_bias") {
        sampling.logit_bias.extend(logit_bias(field, service)?);
    }
    sampling.ignore_eos = fields.get("ignore_eos")?.unwrap_or(sampling.ignore_eos);
    if let Some(field) = fields.take("samplers") {
        keep_samplers(field, &mut sampling)?;
    }
    Ok(sampling)
}

/// Turns off the samplers that llama.cpp's list leaves out. Those that are on must come in kvern's order.
fn keep_samplers(field: Field, sampling: &mut Sampling) -> Result<()> {
    type TurnOff = fn(&mut Sampling);
    const SAMPLERS: [(&[&str], TurnOff); 8] = [
        (&["penalties", "e"], |it| {
            it.penalties = Penalties { window: it.penalties.window, ..Penalties::default() }
        }),
        (&["dry", "d"], |it| it.dry.multiplier = 0.0),
        (&["top_k", "k"], |it| it.top_k = 0),
        (&["typ_p", "typ", "typical", "typical_p", "y"], |it| it.typical = 1.0),
        (&["top_p", "nucleus", "p"], |it| it.top_p = 1.0),
        (&["min_p", "m"], |it| it.min_p = 0.0),
        (&["xtc", "x"], |it| it.xtc_probability = 0.0),
        (&["temperature", "temp", "t"], |it| it.temperature = 1.0),
    ];
    let disorder = field.error(
        "must list those that are on in this order: penalties, dry, top_k, typ_p, top_p, min_p, xtc, temperature",
    );
    let names = match field.value.as_str() {
        Some(letters) => letters.chars().take(MAX_STRINGS).map(String::from).collect(),
        None => strings(field)?,
    };
    let mut last_place = None;
    for (spellings, turn_off) in SAMPLERS {
        let mut without = sampling.clone();
        turn_off(&mut without);
        match names.iter().position(|name| spellings.contains(&&*name.replace('-', "_"))) {
            None => *sampling = without,
            Some(_) if without == *sampling => {}
            place if place < last_place => return Err(disorder),
            place => last_place = place,
        }
    }
    Ok(())
}

/// One string, or a list of them.
fn strings(field: Field) -> Result<Vec<String>> {
    let too_many = field.error(format!("may have {MAX_STRINGS} strings of {MAX_STRING_BYTES} bytes at most"));
    let strings: Vec<String> = if field.value.is_string() { vec![field.parse()?] } else { field.parse()? };
    let fits = strings.len() <= MAX_STRINGS && strings.iter().all(|text| text.len() <= MAX_STRING_BYTES);
    if fits { Ok(strings) } else { Err(too_many) }
}

/// OpenAI's object from ids to amounts, or llama.cpp's pairs, in which a text stands for its tokens and `false`
/// rules them out.
fn logit_bias(field: Field, service: &Service) -> Result<Vec<(u32, f32)>> {
    let path = field.path.clone();
    let pairs: Vec<(Value, Value)> = match field.value {
        Value::Object(map) => map
            .into_iter()
            .map(|(key, bias)| (key.parse::<i64>().map_or(key.into(), Value::from), bias))
            .collect(),
        _ => field.parse()?,
    };
    let mut biases = Vec::new();
    for (token, bias) in pairs {
        let [token, bias] = [token, bias].map(|value| Field { path: path.clone(), value });
        let bias = if bias.value == false { f32::NEG_INFINITY } else { bias.number(-1e9..=1e9)? };
        let tokens = match &token.value {
            Value::String(text) => {
                service.encode(text, EncodeOptions { add_bos: false, parse_special: true })?
            }
            _ => vec![service.token(&token)?],
        };
        biases.extend(tokens.into_iter().map(|token| (token, bias)));
        if biases.len() > MAX_BIASES {
            return Err(token.error(format!("may name {MAX_BIASES} tokens at most")));
        }
    }
    Ok(biases)
}
