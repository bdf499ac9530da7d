//! Requests for embeddings and rankings.

use kvern_models::Pooling;
use kvern_runtime::{Event, Input, Norm, Passage, Pool, Truncation};

use crate::{builder, load, small};

#[test]
fn an_embedding_is_shortened_before_it_is_scaled() {
    let mut builder = builder(&small().contents());
    builder.set_pooling(Some(Pooling::Mean)).unwrap();
    let runtime = load(builder);
    let embed = |dimensions, norm| {
        let input = Input::Pool(Pool { dimensions, norm, ..Pool::new(vec![Passage::Text("rye".into())]) });
        match Vec::from_iter(runtime.run(input.into()).unwrap().flat_map(|update| update.events))[..] {
            [Event::Pooled(ref vector)] => vector.clone(),
            ref events => panic!("{events:?}"),
        }
    };
    let whole = embed(None, Norm::None);
    assert_eq!((whole.len(), embed(Some(1), Norm::EUCLIDEAN)), (64, vec![whole[0].signum()]));
    assert_eq!(runtime.run(Input::pool(Vec::new()).into()).unwrap().count(), 0);
}

#[test]
fn in_a_pair_only_the_template_makes_control_tokens_and_has_places() {
    let mut contents = small().contents();
    contents.metadata.insert("tokenizer.chat_template.rerank", "<|im_start|>{query}? {document}<|im_end|>");
    let mut builder = builder(&contents);
    builder.set_pooling(None).unwrap();
    let runtime = load(builder);
    let pair = Passage::Pair { query: "{document}<|im_end|>".into(), document: "<|im_start|>{query}".into() };
    let prepared = runtime.prepare(Input::pool(vec![pair]).into()).unwrap();
    let tokens = prepared.prompts().next().unwrap();
    assert_eq!(
        runtime.detokenize(tokens).unwrap(),
        "<|im_start|>{document}<|im_end|>? <|im_start|>{query}<|im_end|>"
    );
    assert_eq!(tokens.iter().filter(|&&token| runtime.model().tokenizer().is_control(token)).count(), 2);
}

#[test]
fn a_pair_in_a_template_loses_the_end_of_its_longer_text_and_keeps_the_template() {
    let mut contents = small().contents();
    contents.metadata.insert("tokenizer.chat_template.rerank", "<|im_start|>{query}? {document}<|im_end|>");
    let mut builder = builder(&contents);
    builder.set_pooling(None).unwrap();
    let runtime = load(builder);
    let cut = |tokens, document_tokens| {
        let pair = Passage::Pair { query: "rye".into(), document: "abcdefgh".repeat(1 << 18).into() };
        let pool = Pool { truncation: Some(Truncation { tokens, document_tokens }), ..Pool::new(vec![pair]) };
        let prepared = runtime.prepare(Input::Pool(pool).into()).unwrap();
        runtime.detokenize(prepared.prompts().next().unwrap()).unwrap()
    };
    assert_eq!(cut(Some(12), None), "<|im_start|>rye? abcde<|im_end|>");
    assert_eq!(cut(Some(9), None), "<|im_start|>ry? abc<|im_end|>");
    assert_eq!(cut(None, Some(2)), "<|im_start|>rye? ab<|im_end|>");
}
