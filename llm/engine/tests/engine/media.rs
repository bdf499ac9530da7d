//! Prompts with rows that are embeddings: their positions, what they see, and their place in the prefix cache.

use std::ops::Range;
use std::sync::Arc;

use kvern_engine::{BatchEntry, Engine, MediaSpan, Options, Prompt, Rows};
use kvern_files::TensorSource;
use kvern_models::Model;

use crate::{all_logits, on_cpu, open, random_tokens, small};

/// Full, sliding and recurrent layers, in models that take a token's embedding as it is.
const ARCHITECTURES: [&str; 3] = ["llama", "gpt-oss", "qwen35"];

const PLACEHOLDER: u32 = 1;

fn engine(model: &Model, chunk: usize) -> Engine {
    on_cpu(model, 1, &Options { media: true, chunk, outputs: chunk, sequences: 2, ..Options::default() })
}

/// `tokens`, with some of them given as their rows of the model's own table.
fn with_span(model: &Model, tokens: &[u32], rows: Range<usize>) -> Prompt {
    let table = model.tensor("token_embd.weight").unwrap();
    let (table, width) = (table.dtype.decode_to_vec(&table.data), model.config().width);
    let embeddings = tokens[rows.clone()].iter().flat_map(|&token| &table[token as usize * width..][..width]);
    let embeddings = Arc::new(Vec::from_iter(embeddings.copied()));
    let mut prompt = Prompt::from(tokens.to_vec());
    prompt.tokens[rows.clone()].fill(PLACEHOLDER);
    prompt.media.push(MediaSpan { rows, embeddings, digest: [1; 32], grid: None, bidirectional: false });
    prompt
}

/// A row for each token, from steps of `chunk`.
fn logits(engine: &mut Engine, prompt: &Prompt, chunk: usize) -> Vec<Vec<f32>> {
    let sequence = engine.open_for(prompt).unwrap();
    let all = all_logits(engine, sequence, &prompt.tokens, chunk);
    engine.close(sequence);
    all.chunks(engine.vocabulary()).map(Vec::from).collect()
}

fn first_difference(first: &[Vec<f32>], second: &[Vec<f32>]) -> Option<usize> {
    first.iter().zip(second).position(|(first, second)| first != second)
}

#[test]
fn a_token_s_embedding_gives_the_bits_of_the_token_in_any_chunks() {
    for architecture in ARCHITECTURES {
        let (model, _folder) = open(&small(architecture));
        let tokens = random_tokens(&model, 1, 90);
        let mut for_text = on_cpu(&model, 1, &Options { outputs: 90, ..Options::default() });
        let expected = logits(&mut for_text, &tokens.clone().into(), 90);
        let (mut engine, prompt) = (engine(&model, 90), with_span(&model, &tokens, 20..70));
        for chunk in [90, 13] {
            assert_eq!(
                first_difference(&logits(&mut engine, &prompt, chunk), &expected),
                None,
                "{architecture}"
            );
        }
    }
}

#[test]
fn a_bidirectional_span_sees_its_own_end_and_nothing_later() {
    for architecture in ARCHITECTURES {
        let (model, _folder) = open(&small(architecture));
        let (mut engine, tokens) = (engine(&model, 64), random_tokens(&model, 1, 60));
        let mut changed_at = |row: usize, bidirectional: bool| {
            let [before, after] = [0, 1].map(|change| {
                let mut tokens = tokens.clone();
                tokens[row] = 5 + change;
                let mut prompt = with_span(&model, &tokens, 20..40);
                prompt.media[0].bidirectional = bidirectional;
                logits(&mut engine, &prompt, 64)
            });
            first_difference(&before, &after).unwrap()
        };
        assert_eq!([changed_at(39, false), changed_at(39, true), changed_at(40, true)], [39, 20, 40]);
    }
}

#[test]
fn no_step_ends_inside_a_bidirectional_span() {
    let (model, _folder) = open(&small("gpt-oss"));
    let mut prompt = with_span(&model, &random_tokens(&model, 1, 90), 20..50);
    prompt.media[0].bidirectional = true;
    let expected = logits(&mut engine(&model, 90), &prompt, 90).pop().unwrap();

    let mut engine = engine(&model, 32);
    let sequence = engine.open_for(&prompt).unwrap();
    let cut = engine.forward([BatchEntry { sequence, tokens: &prompt.tokens[..32], logits: Rows::None }]);
    assert!(cut.unwrap_err().to_string().contains("inside a bidirectional span"));
    assert_eq!(engine.feed(sequence, &prompt.tokens).unwrap(), expected);
}

#[test]
fn each_axis_of_a_grid_moves_the_positions() {
    let (model, _folder) = open(&small("qwen35"));
    let (mut engine, mut prompt) =
        (engine(&model, 40), with_span(&model, &random_tokens(&model, 1, 40), 10..22));
    let mut with_grid = |grid, chunk| {
        prompt.media[0].grid = Some(grid);
        logits(&mut engine, &prompt, chunk)
    };
    let picture = with_grid([1, 3, 4], 40);
    assert_eq!(first_difference(&picture, &with_grid([1, 3, 4], 7)), None);
    // Each first differs where a row has another place along width, height or time.
    assert_eq!(first_difference(&picture, &with_grid([1, 4, 3], 40)), Some(13));
    assert_eq!(first_difference(&picture, &with_grid([3, 1, 4], 40)), Some(14));
    assert_eq!(first_difference(&with_grid([1, 12, 1], 40), &with_grid([1, 1, 12], 40)), Some(11));
}

#[test]
fn prompts_share_a_cache_only_as_far_as_their_media_agree() {
    let (model, _folder) = open(&small("llama"));
    let (mut engine, mut prompt) =
        (engine(&model, 128), with_span(&model, &random_tokens(&model, 1, 110), 40..70));
    let first = engine.open_for(&prompt).unwrap();
    let expected = engine.feed(first, &prompt.tokens).unwrap().to_vec();
    engine.share(first);
    engine.close(first);

    let same = engine.open_for(&prompt).unwrap();
    assert_eq!(engine.adopt(same, &prompt.tokens[..69]), 64);
    assert_eq!(engine.feed(same, &prompt.tokens[64..]).unwrap(), expected);
    prompt.media[0].digest = [2; 32];
    let other = engine.open_for(&prompt).unwrap();
    assert_eq!(engine.adopt(other, &prompt.tokens), 32);
}

#[test]
fn a_span_that_does_not_fit_is_refused() {
    let (model, _folder) = open(&small("qwen35"));
    let (mut for_media, sound) =
        (engine(&model, 16), with_span(&model, &random_tokens(&model, 1, 40), 10..30));
    let mut refusal = |change: fn(&mut Prompt)| {
        let mut prompt = sound.clone();
        change(&mut prompt);
        for_media.open_for(&prompt).unwrap_err().to_string()
    };
    assert!(refusal(|prompt| prompt.tokens.truncate(29)).contains("beyond the tokens"));
    assert!(refusal(|prompt| prompt.media.push(prompt.media[0].clone())).contains("out of order"));
    assert!(refusal(|prompt| prompt.media[0].grid = Some([usize::MAX, 2, 2])).contains("another size"));
    assert!(refusal(|prompt| prompt.media[0].bidirectional = true).contains("longer than a step"));
    let mut short = sound.clone();
    short.media[0].rows.end = 29;
    let sequence = for_media.open_for(&short).unwrap();
    assert!(for_media.feed(sequence, &short.tokens).unwrap_err().to_string().contains("one embedding"));

    let for_text = on_cpu(&model, 1, &Options::default());
    assert!(for_text.check_prompt(&sound).unwrap_err().to_string().contains("built for media"));
    let ((model, _folder), mut gridded) = (open(&small("llama")), sound);
    gridded.media[0].grid = Some([1, 4, 5]);
    assert!(engine(&model, 16).check_prompt(&gridded).unwrap_err().to_string().contains("one axis"));
}
