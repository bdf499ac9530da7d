//! Ranks documents for a query, in the form of Jina and Cohere or in that of Text Embeddings Inference.

use kvern_engine::Passage;
use serde::Serialize;
use serde_json::{Value, json};

use crate::fields::{Field, Fields};
use crate::passages::{Pooled, Summary, checked, items};
use crate::service::Service;
use crate::{Kind, Result};

/// The most text in all pairs together, each of which repeats the query.
const MAX_BYTES: usize = 32 << 20;

pub struct Rerank {
    top: usize,
    /// The documents, if the reply repeats them.
    echoed: Option<Vec<String>>,
    /// Whether the request had `texts` in place of `documents`, and so gets a bare list.
    is_bare: bool,
}

impl Pooled for Rerank {
    fn read(fields: &mut Fields, service: &Service) -> Result<(Vec<Passage>, Self)> {
        let recipe = service
            .recipe
            .filter(|recipe| recipe.gives_relevance())
            .ok_or_else(|| service.lacks("reranking"))?;
        fields.skip(&["model", "user"]);
        fields.refuse("truncate", false)?;
        for name in ["truncate_prompt_tokens", "max_tokens_per_doc", "rank_fields", "instruction"] {
            fields.refuse(name, Value::Null)?;
        }
        let top =
            fields.take_any(&["top_n", "top_k"]).map(|field| field.integer(1..=i64::MAX)).transpose()?;
        let echoes = fields.take_any(&["return_documents", "return_text"]).map(Field::parse).transpose()?;
        let query: String = fields.require("query")?;
        let is_bare = fields.peek("documents").is_none() && fields.peek("texts").is_some();
        let name = if is_bare { "texts" } else { "documents" };
        let documents: Vec<_> = items(fields.need(name)?)?.map(text).collect::<Result<_>>()?;

        if documents.iter().map(|document| query.len() + document.len()).sum::<usize>() > MAX_BYTES {
            return Err(Kind::TextTooLong.error(format!(
                "{name}, each with the query, come to over {MAX_BYTES} bytes; send fewer at once"
            )));
        }
        let passages = documents.iter().enumerate().map(|(index, document)| {
            service.check_length(query.len() + document.len())?;
            checked(recipe.pair(&query, document), &format!("{name}[{index}], with the query,"), service)
        });
        let passages = passages.collect::<Result<_>>()?;
        let top = top.map_or(usize::MAX, |top| top as usize);
        Ok((passages, Self { top, echoed: echoes.unwrap_or(false).then_some(documents), is_bare }))
    }

    fn reply(self, vectors: Vec<Vec<f32>>, summary: Summary) -> impl Serialize {
        let mut scores: Vec<_> = vectors.iter().map(|labels| labels[0]).enumerate().collect();
        // The sort is stable, so equals keep their order.
        scores.sort_by(|(_, first), (_, second)| second.total_cmp(first));
        let results = scores.into_iter().take(self.top).map(|(index, score)| {
            let mut result = json!({ "index": index });
            result[if self.is_bare { "score" } else { "relevance_score" }] = score.into();
            match self.echoed.as_ref().map(|documents| &*documents[index]) {
                Some(text) if self.is_bare => result["text"] = text.into(),
                Some(text) => result["document"] = json!({ "text": text }),
                None => {}
            }
            result
        });
        let results = results.collect();
        if self.is_bare {
            return results;
        }
        let mut reply = json!(summary);
        reply["results"] = results;
        reply
    }
}

fn text(document: Field) -> Result<String> {
    if document.value.is_object() { document.object()?.require("text") } else { document.parse() }
}
