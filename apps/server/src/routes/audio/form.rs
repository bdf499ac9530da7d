//! Reads the form of a request to transcribe.

use std::convert::Infallible;

use axum::body::Bytes;
use axum::http::HeaderValue;
use futures_util::stream;
use kvern_runtime::Listening;
use multer::Multipart;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::fields::Fields;
use crate::http::model_name;
use crate::{Kind, Result};

/// Many times the fields that there are.
const MAX_FIELDS: usize = 100;

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Json,
    Text,
    Srt,
    Vtt,
    VerboseJson,
}

pub struct Form {
    pub model: Option<String>,
    pub file: Bytes,
    pub listening: Listening,
    pub format: Format,
    pub streams: bool,
}

impl Form {
    pub async fn read(content_type: Option<&HeaderValue>, body: Vec<u8>, translate: bool) -> Result<Self> {
        let (file, mut fields) = parts(content_type, body).await?;
        let model = model_name(&mut fields)?;
        fields.skip(&["user", "chunking_strategy"]);
        fields.refuse("timestamp_granularities[]", "segment")?;
        for name in ["include[]", "known_speaker_names[]"] {
            fields.refuse(name, "")?;
        }
        let temperature = fields.get::<String>("temperature")?.map_or(Ok(0.0), |text| text.parse());
        let listening = Listening {
            language: fields.get("language")?,
            translate,
            prompt: fields.get_or_default("prompt")?,
            temperature: temperature.map_err(|_| fields.invalid("temperature", "a number"))?,
        };
        let format = fields.get_or_default("response_format")?;
        let streams = fields.get::<String>("stream")?.is_some_and(|text| text.eq_ignore_ascii_case("true"));
        if streams && !matches!(format, Format::Json | Format::Text) {
            return Err(fields.invalid("response_format", "json or text in a stream"));
        }
        fields.finish()?;
        Ok(Self {
            model,
            file: file.ok_or_else(|| Kind::Invalid.error("file is required"))?,
            listening,
            format,
            streams,
        })
    }
}

/// The file, and the other fields as text.
async fn parts(content_type: Option<&HeaderValue>, body: Vec<u8>) -> Result<(Option<Bytes>, Fields)> {
    let broken = |error| Kind::Invalid.error(format!("the body must be multipart/form-data: {error}"));
    let content_type = content_type.and_then(|value| value.to_str().ok()).unwrap_or_default();
    let boundary = multer::parse_boundary(content_type).map_err(broken)?;
    let mut form = Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
    let (mut file, mut texts) = (None, Map::new());
    while let Some(field) = form.next_field().await.map_err(broken)? {
        match field.name().unwrap_or_default().to_owned() {
            _ if field.index() == MAX_FIELDS => {
                return Err(Kind::Invalid.error(format!("the form has over {MAX_FIELDS} fields")));
            }
            name if name == "file" => file = Some(field.bytes().await.map_err(broken)?),
            // Of a list's items, one that is not the default must not be hidden by another.
            name => match field.text().await.map_err(broken)? {
                text if text == "segment" && texts.contains_key(&name) => {}
                text => _ = texts.insert(name, Value::String(text)),
            },
        }
    }
    Ok((file, Fields::root(texts)))
}
