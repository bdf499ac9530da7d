//! Requests for embeddings and rankings.

use kvern_models::Pooling;
use kvern_runtime::{Event, Input, Norm, Passage, Pool};

use crate::{builder, load, small};

#[test]
fn an_embedding_is_shortened_before_it_is_scaled() {
    let mut builder = builder(&small().contents());
    builder.set_pooling(Some(Pooling::Mean)).unwrap();
    let runtime = load(builder);
    let embed = |dimensions, norm| {
        let input = Input::Pool(Pool {
            passages: vec![Passage::Text("rye".into())],
            prompt_name: None,
            dimensions,
            norm,
        });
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
