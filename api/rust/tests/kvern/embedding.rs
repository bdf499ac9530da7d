//! Embedding and ranking, with a tiny BERT that has a ranking head.

use kvern::ErrorKind::{Argument, ContextExceeded};
use kvern::{EmbedOptions, Embedder, ModelOptions, Pooling};
use kvern_models::testing::TinyModel;

use crate::assert_refused;

fn load(pooling: Pooling) -> Embedder {
    let folder = tempfile::tempdir().unwrap();
    let path = TinyModel { architecture: "bert", context_length: 64, ..TinyModel::default() }
        .write_in(folder.path());
    Embedder::load_with(path, &ModelOptions::new().pooling(pooling)).unwrap()
}

#[test]
fn each_text_gets_the_vector_that_it_would_alone() {
    let embedder = load(Pooling::Mean);
    let texts = ["a longer text first", "rye"];
    let vectors = embedder.embed(&texts).unwrap();
    assert_eq!(vectors, texts.map(|text| embedder.embed(&[text]).unwrap().remove(0)));
    assert_ne!(vectors, load(Pooling::Cls).embed(&texts).unwrap());

    let raw = embedder.embed_with(&["rye"], &EmbedOptions::new().normalize(false)).unwrap().remove(0);
    let length = raw.iter().map(|x| x * x).sum::<f32>().sqrt();
    assert!(
        raw.len() == embedder.dimensions() && (raw[0] / length - vectors[1][0]).abs() < 1e-6 && length > 1.1
    );
    assert_eq!(
        embedder.embed_with(&["rye"], &EmbedOptions::new().dimensions(1)).unwrap(),
        [[raw[0].signum()]]
    );

    assert_refused(embedder.embed(&["rye", &"x".repeat(99)]), ContextExceeded, "input 2");
    assert_refused(
        embedder.embed_with(&["rye"], &EmbedOptions::new().prompt_name("query")),
        Argument,
        "no prompt",
    );
    assert_refused(embedder.rerank("rye", &["a"]), Argument, "no reranker");
}

#[test]
fn scores_follow_the_order_of_the_documents() {
    let reranker = load(Pooling::Rank);
    let [first, second] = reranker.rerank("rye", &["a grain", "a town"]).unwrap()[..] else { panic!() };
    assert!(first != second && reranker.rerank("rye", &["a town", "a grain"]).unwrap() == [second, first]);
    assert_refused(reranker.embed(&["rye"]), Argument, "is a reranker");
}
