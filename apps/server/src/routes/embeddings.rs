//! OpenAI's embeddings, and llama.cpp's older form of them.

use base64::prelude::{BASE64_STANDARD, Engine};
use kvern_runtime::{Norm, Passage, Pool};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::fields::{Field, Fields};
use crate::models::Lease;
use crate::passages::{Pooled, Summary, items, truncation};
use crate::service::Service;
use crate::{Kind, Result, prompts};

pub struct Embeddings {
    encoding: Encoding,
    /// The field of the one input, or of the list of them.
    path: String,
    is_list: bool,
    /// Whether the request had llama.cpp's `content` in place of `input`.
    is_native: bool,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[default]
    Float,
    Base64,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Reply {
    OpenAi {
        #[serde(flatten)]
        summary: Summary,
        data: Vec<Item>,
    },
    Native(Vec<Item>),
}

#[derive(Serialize)]
struct Item {
    object: &'static str,
    index: usize,
    embedding: Numbers,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Numbers {
    Floats(Vec<f32>),
    Base64(String),
    Rows([Vec<f32>; 1]),
}

impl Pooled for Embeddings {
    fn read(fields: &mut Fields, service: &Lease) -> Result<(Pool, Self)> {
        let pooler = service.embedder()?;
        fields.skip(&["user"]);
        let truncation = truncation(fields, false)?;
        let dimensions = fields.take("dimensions").map(|field| field.integer(1..=pooler.dimensions() as i64));
        let norm = fields.take("embd_normalize").map(|field| {
            let norm = Norm::from_code(field.integer(i64::MIN..=i64::MAX)?);
            norm.ok_or_else(|| field.invalid("a whole number from -1 to 255"))
        });
        let is_native = fields.peek("input").is_none() && fields.peek("content").is_some();
        let prompt_name = fields.get_or_default("prompt_name")?;
        let encoding = fields.get_or_default("encoding_format")?;
        let dimensions = dimensions.transpose()?.map(|count| count as usize);
        let norm = norm.transpose()?.unwrap_or(Norm::EUCLIDEAN);

        let input = fields.need(if is_native { "content" } else { "input" })?;
        let is_list = input.value.get(0).is_some_and(|first| !first.is_number());
        let protocol = Self { encoding, path: input.path.clone(), is_list, is_native };
        let passages = if is_list {
            items(input)?.map(|item| passage(item, service)).collect::<Result<_>>()?
        } else {
            vec![passage(input, service)?]
        };
        Ok((Pool { passages, truncation, prompt_name, dimensions, norm }, protocol))
    }

    fn path(&self, index: usize) -> String {
        if self.is_list { format!("{}[{index}]", self.path) } else { self.path.clone() }
    }

    fn reply(self, vectors: Vec<Vec<f32>>, summary: Summary) -> impl Serialize {
        let items = vectors.into_iter().enumerate().map(|(index, vector)| {
            let embedding = match self.encoding {
                Encoding::Base64 => {
                    let bytes = Vec::from_iter(vector.iter().flat_map(|number| number.to_le_bytes()));
                    Numbers::Base64(BASE64_STANDARD.encode(bytes))
                }
                Encoding::Float if self.is_native => Numbers::Rows([vector]),
                Encoding::Float => Numbers::Floats(vector),
            };
            Item { object: "embedding", index, embedding }
        });
        let data = items.collect();
        if self.is_native { Reply::Native(data) } else { Reply::OpenAi { summary, data } }
    }
}

/// A text, or token ids, which are taken as they are.
fn passage(field: Field, service: &Service) -> Result<Passage> {
    match field.value {
        Value::String(text) => Ok(Passage::Text(text)),
        Value::Array(ref ids) if service.policy.embeds_token_ids || ids.is_empty() => {
            prompts::tokens(field, service).map(Passage::Tokens)
        }
        Value::Array(_) => Err(Kind::Invalid.error(format!(
            "{} holds token ids, which clients often take from another model's vocabulary. Send text: in \
             LangChain, set check_embedding_ctx_length=False. If the ids are this model's own, start the server \
             with --allow-token-ids",
            field.path
        ))),
        _ => Err(field.invalid("a string")),
    }
}
