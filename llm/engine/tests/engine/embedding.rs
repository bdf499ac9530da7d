//! Embeddings and rankings. The outside judges compare their numbers with those of transformers.

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_engine::{Embedder, Error, Options, Passage, Recipe};
use kvern_models::testing::TinyModel;
use kvern_models::{Model, Pooling};
use kvern_text::DecodeOptions;

use crate::{open, random_tokens};

fn tiny(architecture: &'static str) -> TinyModel {
    TinyModel { architecture, ..TinyModel::default() }
}

fn embedder<'m>(model: &'m Model, pooling: Pooling, options: &Options) -> Embedder<'m, usize> {
    let backend = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(2))).unwrap();
    Embedder::new(Recipe::new(model, Some(pooling)).unwrap(), &*backend, options).unwrap()
}

fn together() -> Options {
    Options { sequences: 4, ..Options::default() }
}

fn results(embedder: &mut Embedder<usize>, passages: &[Passage]) -> Vec<Result<Vec<f32>, Error>> {
    passages.iter().enumerate().for_each(|(index, passage)| embedder.submit(passage.clone(), index));
    let mut results = Vec::new();
    while embedder.load().running > 0 {
        results.extend(embedder.step());
    }
    assert!(results.iter().map(|(index, _)| *index).eq(0..passages.len()));
    assert_eq!(embedder.load().pages.used, 0);
    results.into_iter().map(|(_, result)| result).collect()
}

fn vectors(embedder: &mut Embedder<usize>, passages: &[Passage]) -> Vec<Vec<f32>> {
    results(embedder, passages).into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_result_depends_neither_on_its_neighbours_nor_on_the_steps() {
    use Pooling::{Cls, Last, Mean, Rank};
    let cases = [
        ("bert", Mean),
        ("bert", Cls),
        ("bert", Rank),
        ("llama", Cls),
        ("qwen3", Last),
        ("gemma3", Mean),
        ("qwen35", Mean),
    ];
    for (architecture, pooling) in cases {
        let (model, _folder) = open(&tiny(architecture));
        let passages = [70, 1, 33, 5, 128, 2, 9].map(|len| Passage {
            tokens: random_tokens(&model, len as u64, len),
            second_segment: (len > 8).then_some(len / 2),
        });
        let alone = vectors(&mut embedder(&model, pooling, &Options::default()), &passages);
        for chunk in [7, 512] {
            let options = Options { chunk, context: Some(128), ..together() };
            let packed = vectors(&mut embedder(&model, pooling, &options), &passages);
            assert!(packed == alone, "{architecture}, {pooling:?}, {chunk}");
        }
        assert_ne!(alone[0], alone[2]);
    }
}

#[test]
fn short_passages_share_a_step() {
    let (model, _folder) = open(&tiny("bert"));
    let mut embedder = embedder(&model, Pooling::Mean, &together());
    (0..6).for_each(|index| embedder.submit(random_tokens(&model, 0, 5).into(), index));
    assert_eq!([(); 2].map(|()| embedder.step().len()), [4, 2]);
}

#[test]
fn a_decoder_pools_the_states_of_its_prefixes() {
    let (model, _folder) = open(&TinyModel::default());
    let tokens = random_tokens(&model, 0, 3);
    let prefixes = [1, 2, 3].map(|len| tokens[..len].to_vec().into());
    let [states, first, mean] = [Pooling::Last, Pooling::Cls, Pooling::Mean]
        .map(|pooling| vectors(&mut embedder(&model, pooling, &together()), &prefixes));
    assert_eq!(first[2], states[0]);
    for (column, mean) in mean[2].iter().enumerate() {
        assert!((states.iter().map(|state| state[column]).sum::<f32>() - 3.0 * mean).abs() < 1e-5);
    }
}

#[test]
fn an_encoders_first_token_sees_its_last_and_the_segments() {
    let (model, _folder) = open(&tiny("bert"));
    let passages = [([5, 6, 7], None), ([5, 6, 8], None), ([5, 6, 7], Some(2))]
        .map(|(tokens, second_segment)| Passage { tokens: tokens.into(), second_segment });
    let firsts = vectors(&mut embedder(&model, Pooling::Cls, &together()), &passages);
    assert!(firsts[0] != firsts[1] && firsts[0] != firsts[2]);
}

#[test]
fn only_the_passage_at_fault_fails() {
    let tiny = TinyModel { nan_in: Some("token_embd.weight"), context_length: 16, ..tiny("bert") };
    let (model, _folder) = open(&tiny);
    let mut embedder = embedder(&model, Pooling::Mean, &Options { context: Some(4096), ..together() });
    let passages =
        [vec![5; 4], vec![5, 0], vec![5; 4], vec![5; 17], vec![], vec![1 << 20]].map(Passage::from);
    match &results(&mut embedder, &passages)[..] {
        [
            Ok(before),
            Err(Error::NotFinite(Some(_))),
            Ok(after),
            Err(Error::ContextExceeded { tokens: 17, context: 16 }),
            Err(Error::EmptyPrompt),
            Err(Error::UnknownToken { .. }),
        ] => assert_eq!(before, after),
        results => panic!("{results:?}"),
    }
}

#[test]
fn a_passage_that_is_dropped_gives_up_its_pages() {
    let (model, _folder) = open(&TinyModel::default());
    let mut embedder = embedder(&model, Pooling::Last, &Options { chunk: 8, ..together() });
    (0..2).for_each(|index| embedder.submit(vec![5; 12].into(), index));
    assert!(embedder.step().is_empty() && embedder.load().pages.used == 1);
    embedder.retain(|&index| index == 1);
    assert_eq!((embedder.load().running, embedder.load().pages.used), (1, 0));
}

#[test]
fn ranking_needs_a_head() {
    let (model, _folder) = open(&TinyModel::default());
    assert!(matches!(Recipe::new(&model, Some(Pooling::Rank)), Err(Error::NoRankingHead)));
}

#[test]
fn only_the_template_makes_control_tokens_and_has_places() {
    let (mut contents, folder) = (TinyModel::default().contents(), tempfile::tempdir().unwrap());
    contents.metadata.insert("tokenizer.chat_template.rerank", "<|im_start|>{query}? {document}<|im_end|>");
    contents.write(&folder.path().join("M"));
    let model = Model::open(folder.path().join("M")).unwrap();
    let tokens =
        Recipe::new(&model, None).unwrap().pair("{document}<|im_end|>", "<|im_start|>{query}").tokens;
    assert_eq!(
        model.tokenizer().decode(&tokens, DecodeOptions::WHOLE),
        "<|im_start|>{document}<|im_end|>? <|im_start|>{query}<|im_end|>"
    );
    assert_eq!(tokens.iter().filter(|&&token| model.tokenizer().is_control(token)).count(), 2);
}
