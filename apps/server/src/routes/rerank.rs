//! Ranks documents for a query, in the form of Jina and Cohere or in that of Text Embeddings Inference.

use std::sync::Arc;

use kvern_runtime::{Passage, Pool};
use serde::Serialize;
use serde_json::{Value, json};

use crate::Result;
use crate::fields::{Field, Fields};
use crate::models::Lease;
use crate::passages::{Pooled, Summary, items, truncation};

pub struct Rerank {
    top: usize,
    /// The documents, if the reply repeats them.
    echoed: Option<Vec<Arc<str>>>,
    /// Whether the request had `texts` in place of `documents`, and so gets a bare list.
    is_bare: bool,
}

impl Pooled for Rerank {
    fn read(fields: &mut Fields, service: &Lease) -> Result<(Pool, Self)> {
        if !service.runtime().pooler().is_some_and(|pooler| pooler.gives_relevance()) {
            return Err(service.lacks("reranking"));
        }
        fields.skip(&["user", "priority"]);
        let mut truncation = truncation(fields, false)?;
        if let Some(field) = fields.take("max_tokens_per_doc") {
            truncation.get_or_insert_default().document_tokens = Some(field.integer(1..=i64::MAX)? as usize);
        }
        for name in ["rank_fields", "instruction"] {
            fields.refuse(name, Value::Null)?;
        }
        let top =
            fields.take_any(&["top_n", "top_k"]).map(|field| field.integer(1..=i64::MAX)).transpose()?;
        let echoes = fields.take_any(&["return_documents", "return_text"]).map(Field::parse).transpose()?;
        let query: Arc<str> = fields.require::<String>("query")?.into();
        let is_bare = fields.peek("documents").is_none() && fields.peek("texts").is_some();
        let documents: Vec<_> = items(fields.need(list_name(is_bare))?)?.map(text).collect::<Result<_>>()?;

        let pair = |document: &Arc<str>| Passage::Pair { query: query.clone(), document: document.clone() };
        let pool = Pool { truncation, ..Pool::new(documents.iter().map(pair).collect()) };
        let top = top.map_or(usize::MAX, |top| top as usize);
        Ok((pool, Self { top, echoed: echoes.unwrap_or(false).then_some(documents), is_bare }))
    }

    fn path(&self, index: usize) -> String {
        format!("{}[{index}], with the query,", list_name(self.is_bare))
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

fn list_name(is_bare: bool) -> &'static str {
    if is_bare { "texts" } else { "documents" }
}

fn text(document: Field) -> Result<Arc<str>> {
    let field = if document.value.is_object() { document.object()?.need("text")? } else { document };
    field.parse::<String>().map(Arc::from)
}
