//! Embeddings and rankings. The outside judges compare their numbers with those of transformers.

use kvern_engine::{Error, Job, Options, OutputKind, Pooler, Prompt};
use kvern_models::testing::TinyModel;
use kvern_models::{Model, Pooling};

use crate::rig::{Outputs, Rig};
use crate::{on_cpu, open, random_tokens};

fn tiny(architecture: &'static str) -> TinyModel {
    TinyModel { architecture, ..TinyModel::default() }
}

struct Embedder {
    rig: Rig,
    pooler: Pooler,
}

impl Embedder {
    fn submit(&mut self, passages: &[Prompt]) -> Vec<Outputs> {
        self.rig.submit_request(passages.iter().map(|passage| Job::pool(passage.clone(), self.pooler)))
    }
}

fn embedder(model: &Model, pooling: Pooling, options: &Options) -> Embedder {
    let pooler = Pooler::new(model, Some(pooling)).unwrap();
    Embedder { rig: Rig::new(on_cpu(model, 2, &pooler.options(options))), pooler }
}

fn together() -> Options {
    Options { sequences: 4, ..Options::default() }
}

fn result(outputs: &Outputs) -> Result<Vec<f32>, Error> {
    match outputs.take() {
        OutputKind::Pooled(vector) => Ok(vector),
        OutputKind::Failed(error) => Err(error),
        other => panic!("{other:?}"),
    }
}

fn results(embedder: &mut Embedder, passages: &[Prompt]) -> Vec<Result<Vec<f32>, Error>> {
    let all = embedder.submit(passages);
    embedder.rig.finish();
    let pages = embedder.rig.scheduler.load().pages;
    assert_eq!((pages.used, pages.cached), (0, 0));
    all.iter().map(result).collect()
}

fn vectors(embedder: &mut Embedder, passages: &[Prompt]) -> Vec<Vec<f32>> {
    results(embedder, passages).into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_result_depends_neither_on_its_neighbours_nor_on_the_steps() {
    use Pooling::{Cls, Last, Mean, Rank};
    let cases = [
        ("bert", Mean),
        ("bert", Cls),
        ("bert", Rank),
        ("mpnet", Mean),
        ("nomic-bert", Mean),
        ("modern-bert", Rank),
        ("gemma-embedding", Mean),
        ("llama", Cls),
        ("qwen3", Last),
        ("gemma3", Mean),
        ("qwen35", Mean),
    ];
    for (architecture, pooling) in cases {
        let (model, _folder) = open(&tiny(architecture));
        let passages = [70, 1, 33, 5, 128, 2, 9].map(|len| Prompt {
            tokens: random_tokens(&model, len as u64, len),
            second_segment: (len > 8).then_some(len / 2),
            ..Prompt::default()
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
    let all = embedder.submit(&vec![random_tokens(&model, 0, 5).into(); 6]);
    let complete = [(); 2].map(|()| {
        embedder.rig.step();
        all.iter().filter(|outputs| !outputs.0.borrow().is_empty()).count()
    });
    assert_eq!(complete, [4, 6]);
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
    let passages =
        [([5, 6, 7], None), ([5, 6, 8], None), ([5, 6, 7], Some(2))].map(|(tokens, second_segment)| Prompt {
            tokens: tokens.into(),
            second_segment,
            ..Prompt::default()
        });
    let firsts = vectors(&mut embedder(&model, Pooling::Cls, &together()), &passages);
    assert!(firsts[0] != firsts[1] && firsts[0] != firsts[2]);
}

#[test]
fn only_the_passage_at_fault_fails() {
    let tiny = TinyModel { nan_in: Some("token_embd.weight"), context_length: 16, ..tiny("bert") };
    let (model, _folder) = open(&tiny);
    let mut embedder = embedder(&model, Pooling::Mean, &Options { context: Some(4096), ..together() });
    let passages = [vec![5; 4], vec![5, 0], vec![5; 4], vec![5; 17], vec![], vec![1 << 20]].map(Prompt::from);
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
    let all = embedder.submit(&vec![vec![5; 12].into(); 2]);
    embedder.rig.step();
    assert_eq!(embedder.rig.scheduler.load().pages.used, 1);
    drop(all);
    embedder.rig.step();
    assert_eq!((embedder.rig.scheduler.load().running, embedder.rig.scheduler.load().pages.used), (0, 0));
}

#[test]
fn a_passage_that_makes_way_for_another_request_starts_again() {
    let (model, _folder) = open(&TinyModel::default());
    let mut embedder = embedder(&model, Pooling::Mean, &Options { chunk: 8, sequences: 2, ..together() });
    let passages = [30, 20].map(|len| Prompt::from(random_tokens(&model, 0, len)));
    let batch = embedder.submit(&passages);
    (0..2).for_each(|_| embedder.rig.step());
    let newcomer = embedder.submit(&[vec![5].into()]);
    (0..2).for_each(|_| embedder.rig.step());
    assert!(result(&newcomer[0]).is_ok());
    embedder.rig.finish();
    assert_eq!(Vec::from_iter(batch.iter().flat_map(result)), vectors(&mut embedder, &passages));
}

#[test]
fn ranking_needs_a_head() {
    let (model, _folder) = open(&TinyModel::default());
    assert!(matches!(Pooler::new(&model, Some(Pooling::Rank)), Err(Error::NoRankingHead)));
}
