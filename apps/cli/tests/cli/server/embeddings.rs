//! Embeddings and rankings.

use serde_json::{Value, json};

use super::*;
use crate::models::{encoder, endless, prompted_encoder, random};

const EMBEDDINGS: &str = "/v1/embeddings";
const RERANK: &str = "/v1/rerank";

fn numbers(value: &Value) -> Vec<f32> {
    serde_json::from_value(value.clone()).unwrap()
}

#[test]
fn embeddings_have_unit_length_at_any_size_and_count_their_tokens() {
    let server = Served::new(&encoder(), "--pooling mean");
    let first = |body: Value| numbers(&server.whole(EMBEDDINGS, &body)["data"][0]["embedding"]);
    let both = server.whole(EMBEDDINGS, &json!({ "input": ["barley", "rye"], "model": "any" }));
    assert_eq!(both["usage"]["total_tokens"], server.metric("prompt_tokens_total") as u64);
    let rye = numbers(&both["data"][1]["embedding"]);
    assert_eq!(first(json!({ "input": "rye" })), rye);
    assert_eq!(numbers(&server.whole("/embedding", &json!({ "content": "rye" }))[0]["embedding"][0]), rye);

    let length = |vector: &[f32]| vector.iter().map(|number| number * number).sum::<f32>().sqrt();
    let short = first(json!({ "input": "rye", "dimensions": 8 }));
    assert!(short.len() == 8 && (length(&rye) - 1.0).abs() < 1e-5);
    assert!(short.iter().zip(&rye).all(|(short, whole)| (short - whole / length(&rye[..8])).abs() < 1e-5));
    assert!(length(&first(json!({ "input": "rye", "embd_normalize": -1 }))) > 2.0);

    // One number of unit length is 1 or -1.
    let one =
        server.whole(EMBEDDINGS, &json!({ "input": "rye", "dimensions": 1, "encoding_format": "base64" }));
    assert_eq!(one["data"][0]["embedding"], if rye[0] > 0.0 { "AACAPw==" } else { "AACAvw==" });
}

#[test]
fn a_request_chooses_among_the_models_prompts() {
    let server = Served::new(&prompted_encoder(), "--pooling mean");
    let data = |input: &str, name: Option<&str>| {
        server.whole(EMBEDDINGS, &json!({ "input": input, "prompt_name": name }))["data"].take()
    };
    assert_eq!(
        [data("rye", None), data("rye", Some("query"))],
        [data("D:rye", Some("")), data("Q:rye", Some(""))]
    );
    server.post(EMBEDDINGS, &json!({ "input": "rye", "prompt_name": "title" })).error(400, "query, document");
}

#[test]
fn a_wrong_request_for_embeddings_names_its_field() {
    let server = Served::new(&random(), "--embeddings -c 64");
    for (body, cause) in [
        (json!({}), "input is required"),
        (json!({ "input": [] }), "input is empty"),
        (json!({ "input": ["a", ""] }), "input[1] is empty"),
        (json!({ "input": ["a", 5] }), "input[1] must be a string"),
        (json!({ "input": [5, 6] }), "check_embedding_ctx_length"),
        (json!({ "input": [[5, 6]] }), "--allow-token-ids"),
        (json!({ "input": vec!["a"; 8193] }), "8192"),
        (json!({ "input": "a", "dimensions": 257 }), "dimensions"),
        (json!({ "input": "a", "encoding_format": "int8" }), "encoding_format"),
        (json!({ "input": "a", "truncate": "START" }), "truncate must be"),
    ] {
        server.post(EMBEDDINGS, &body).error(400, cause);
    }
    let overflow = server.post(EMBEDDINGS, &json!({ "input": ["a", "x".repeat(65)] })).error(400, "input[1]");
    assert_eq!([&overflow["n_prompt_tokens"], &overflow["n_ctx"]], [65, 64]);
}

#[test]
fn the_operator_can_allow_token_ids() {
    let server = Served::new(&random(), "--embeddings --allow-token-ids");
    let data = |input: Value| server.whole(EMBEDDINGS, &json!({ "input": input }))["data"].take();
    let ids = crate::models::bytes("xy");
    assert_eq!([data(json!(ids)), data(json!([ids]))], [(); 2].map(|()| data(json!("xy"))));
    server.post(EMBEDDINGS, &json!({ "input": [[5, 100_000]] })).error(400, "input[0][1]");
}

#[test]
fn documents_are_ranked_in_either_form() {
    let server = Served::new(&encoder(), "--reranking");
    let texts = ["a grain", "the stone", "in water"];
    let ranked = server.whole(RERANK, &json!({ "query": "rye", "documents": texts }));
    let results = ranked["results"].as_array().unwrap();
    assert!(results.is_sorted_by(|a, b| a["relevance_score"].as_f64() > b["relevance_score"].as_f64()));
    let (index, score) = (&results[0]["index"], &results[0]["relevance_score"]);
    let best = texts[index.as_u64().unwrap() as usize];

    let objects = texts.map(|text| json!({ "text": text }));
    let body = json!({ "query": "rye", "documents": objects, "top_n": 1, "return_documents": true });
    let top = json!([{ "index": index, "relevance_score": score, "document": { "text": best } }]);
    assert_eq!((results.len(), &server.whole("/reranking", &body)["results"]), (3, &top));
    let bare = server.whole("/rerank", &json!({ "query": "rye", "texts": [best], "return_text": true }));
    assert_eq!(bare, json!([{ "index": 0, "score": score, "text": best }]));
    assert_eq!(server.whole(RERANK, &json!({ "query": "rye", "documents": [] }))["results"], json!([]));

    for (body, status, cause) in [
        (json!({ "documents": texts }), 400, "query"),
        (json!({ "query": "rye", "documents": [7] }), 400, "documents[0]"),
        (json!({ "query": "rye", "documents": texts, "top_n": 0 }), 400, "top_n"),
        (
            json!({ "query": "rye", "documents": ["a", "x ".repeat(64)] }),
            400,
            "documents[1], with the query,",
        ),
        (json!({ "query": " ".repeat(1 << 19), "documents": vec!["a"; 64] }), 413, "send fewer"),
    ] {
        server.post(RERANK, &body).error(status, cause);
    }
}

#[test]
fn a_server_refuses_the_work_that_it_does_not_do_and_says_what_it_does() {
    let body = json!({ "input": "a", "query": "a", "documents": ["b"] });
    let generator = Served::new(&random(), "");
    generator.post(EMBEDDINGS, &body).error(501, "--embeddings");
    generator.post(RERANK, &body).error(501, "--reranking");
    Served::new(&random(), "--embeddings").post(RERANK, &body).error(501, EMBEDDINGS);

    let ranker = Served::new(&encoder(), "--reranking");
    for route in ROUTES.into_iter().chain([EMBEDDINGS]) {
        ranker.post(route, &asking(route, "Hi", json!({ "stream": true }))).error(501, RERANK);
    }
    assert_eq!(ranker.get("/health").status, 200);
    assert_eq!(ranker.get("/props").json(200)["default_generation_settings"]["n_ctx"], 64);
}

/// An input that takes longer than any test runs.
fn long() -> Value {
    json!({ "input": vec!["x".repeat(1 << 18); 4] })
}

#[test]
fn a_full_queue_says_so_and_a_client_that_leaves_stops_its_work() {
    let server = Served::new(&endless(), "--embeddings -c 262144 -np 1 --max-queue 4");
    let running = server.start(EMBEDDINGS, &long());
    server.await_metric("requests_deferred", 3);
    // Short inputs share a place.
    let queued = server.start(EMBEDDINGS, &json!({ "input": vec!["a"; 10] }));
    server.await_metric("requests_deferred", 13);
    server.post(EMBEDDINGS, &json!({ "input": "a" })).error(429, "--max-queue");
    drop(running);
    assert_eq!(queued.finish().json(200)["usage"]["prompt_tokens"], 10);
    server.await_metric(r#"kv_pages{state="used"}"#, 0);
}

#[cfg(unix)]
#[test]
fn sigterm_lets_embeddings_finish_for_a_time() {
    let mut server = Served::new(&endless(), "--embeddings -c 262144 -np 1 --drain-timeout 3");
    let requests = [(long(), 3), (json!({ "input": "a" }), 4), (long(), 8)];
    let [blocker, short, late] = requests.map(|(body, waiting)| {
        let exchange = server.start(EMBEDDINGS, &body);
        server.await_metric("requests_deferred", waiting);
        exchange
    });
    server.terminate();
    drop(blocker);
    assert_eq!(short.finish().status, 200);
    late.finish().error(503, "stopped");
    assert!(server.process.wait().unwrap().success());
}
