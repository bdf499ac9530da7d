//! OpenAI's embeddings, and llama.cpp's older form of them.

use base64::prelude::{BASE64_STANDARD, Engine};
use kvern_engine::{Norm, Passage, Recipe};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::fields::{Field, Fields};
use crate::passages::{Pooled, Summary, checked, items};
use crate::service::Service;
use crate::{Kind, Result};

pub struct Embeddings {
    encoding: Encoding,
    dimensions: usize,
    norm: Norm,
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
    fn read(fields: &mut Fields, service: &Service) -> Result<(Vec<Passage>, Self)> {
        let recipe =
            service.recipe.filter(|recipe| !recipe.ranks()).ok_or_else(|| service.lacks("embeddings"))?;
        fields.skip(&["model", "user"]);
        fields.refuse("truncate_prompt_tokens", Value::Null)?;
        let dimensions = fields.take("dimensions").map(|field| field.integer(1..=recipe.dimensions() as i64));
        let norm = fields.take("embd_normalize").map(|field| {
            let norm = Norm::from_code(field.integer(i64::MIN..=i64::MAX)?);
            norm.ok_or_else(|| field.invalid("a whole number from -1 to 255"))
        });
        let is_native = fields.peek("input").is_none() && fields.peek("content").is_some();
        let protocol = Self {
            encoding: fields.get_or_default("encoding_format")?,
            dimensions: dimensions.transpose()?.map_or(recipe.dimensions(), |count| count as usize),
            norm: norm.transpose()?.unwrap_or(Norm::EUCLIDEAN),
            is_native,
        };
        let input = fields.need(if is_native { "content" } else { "input" })?;
        let passages = match input.value.as_array().and_then(|list| list.first()) {
            Some(first) if !first.is_number() => {
                items(input)?.map(|item| passage(item, &recipe, service)).collect::<Result<_>>()?
            }
            _ => vec![passage(input, &recipe, service)?],
        };
        Ok((passages, protocol))
    }

    fn reply(self, vectors: Vec<Vec<f32>>, summary: Summary) -> impl Serialize {
        let items = vectors.into_iter().enumerate().map(|(index, mut vector)| {
            vector.truncate(self.dimensions);
            self.norm.apply(&mut vector);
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
fn passage(field: Field, recipe: &Recipe, service: &Service) -> Result<Passage> {
    let path = field.path.clone();
    let passage = match &field.value {
        Value::String(text) => service.check_length(text.len()).map(|()| recipe.text(text))?,
        Value::Array(ids) if service.offer.embeds_token_ids || ids.is_empty() => {
            field.list()?.map(|id| service.token(&id)).collect::<Result<Vec<_>>>()?.into()
        }
        Value::Array(_) => {
            return Err(Kind::Invalid.error(format!(
                "{path} holds token ids, which clients often take from another model's vocabulary. Send text: in \
                 LangChain, set check_embedding_ctx_length=False. If the ids are this model's own, start the server \
                 with --allow-token-ids"
            )));
        }
        _ => return Err(field.invalid("a string")),
    };
    checked(passage, &path, service)
}
