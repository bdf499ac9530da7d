//! Prints how like a query each text is: the cosine of their embeddings, or a reranker's score.
//!
//! `cargo run --release -p kvern --example embeddings -- sentence-transformers/all-MiniLM-L6-v2 rye barley Oslo`

use kvern::Embedder;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [source, query, texts @ ..] = &arguments[..] else {
        return Err("usage: embeddings MODEL QUERY TEXT...".into());
    };
    let embedder = Embedder::load(source)?;
    let scores = if embedder.ranks() {
        embedder.rerank(query, texts)?
    } else {
        let sought = embedder.embed(&[query])?.remove(0);
        let cosine = |vector: &Vec<f32>| vector.iter().zip(&sought).map(|(a, b)| a * b).sum();
        embedder.embed(texts)?.iter().map(cosine).collect()
    };
    for (score, text) in scores.iter().zip(texts) {
        println!("{score:.4} {text}");
    }
    Ok(())
}
