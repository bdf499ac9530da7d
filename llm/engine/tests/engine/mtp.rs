//! Draft heads: MTP layers, and Gemma 4's assistant.

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_engine::{
    BatchEntry, CacheUse, DraftEntry, Engine, Error, Job, Options, Prompt, Rows, Sampling, SequenceId, Stats,
};
use kvern_files::TensorSource;
use kvern_models::DraftVocabulary::{self, Frequent, Whole};
use kvern_models::testing::{Contents, TinyModel};
use kvern_models::{DraftHead, FrequentTokens, Model};
use tempfile::TempDir;

use crate::disk::{keep_on_disk, recalled};
use crate::rig::{Rig, decoding};
use crate::{on_cpu, random_tokens, small};

const WITH_MTP: &[&str] = &["qwen35", "qwen35moe", "qwen3next", "qwen4exp", "deepseek2", "glm4moe"];
/// One architecture for each kind of head.
const HEADS: [&str; 2] = ["qwen35", "gemma4"];

/// A model, and any assistant that holds its head.
struct Pair {
    model: Model,
    assistant: Option<Model>,
    _folder: TempDir,
}

impl Pair {
    fn new(architecture: &'static str) -> Self {
        Self::edited(architecture, |_| {})
    }

    /// `edit` changes the file that holds the head. The model has enough layers for that to be cheap.
    fn edited(architecture: &'static str, edit: impl FnOnce(&mut Contents)) -> Self {
        let (tiny, folder) = (TinyModel { layers: 8, ..small(architecture) }, tempfile::tempdir().unwrap());
        let open = |name: &str, contents: Contents| {
            contents.write(&folder.path().join(name));
            Model::open(folder.path().join(name)).unwrap()
        };
        let is_assisted = architecture == "gemma4";
        let mut holder = if is_assisted { tiny.assistant() } else { tiny.with_draft_head() };
        edit(&mut holder);
        let (model, assistant) = match open("holder", holder) {
            holder if is_assisted => (open("model", tiny.predictable()), Some(holder)),
            holder => (holder, None),
        };
        Self { model, assistant, _folder: folder }
    }

    fn engine(&self, options: &Options) -> Engine {
        let backend = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(1))).unwrap();
        let head = DraftHead::new(&self.model, self.assistant.as_ref().unwrap_or(&self.model)).unwrap();
        Engine::with_head(&self.model, head.as_ref(), &*backend, options).unwrap()
    }

    fn job(&self, prompt: &[u32], temperature: f32, tokens: usize) -> Job {
        let sampling = Sampling { temperature, seed: Some(3), ignore_eos: true, ..Sampling::default() };
        Job::generate(prompt.to_vec(), decoding(&self.model, &sampling, Some(tokens)))
    }

    fn plain_answer(&self, prompt: &[u32], temperature: f32, tokens: usize) -> Vec<u32> {
        Rig::new(on_cpu(&self.model, 1, &options())).run(self.job(prompt, temperature, tokens)).tokens()
    }
}

fn options() -> Options {
    Options { context: Some(200), chunk: 40, sequences: 3, outputs: 3, drafts: 7, ..Options::default() }
}

fn draft_row(engine: &mut Engine, sequence: SequenceId) -> Vec<f32> {
    engine.draft_logits(sequence).unwrap().next_row().unwrap().whole().unwrap().to_vec()
}

/// The head's logits after each of these tokens.
fn draft(
    engine: &mut Engine,
    sequence: SequenceId,
    tokens: &[u32],
    vocabulary: DraftVocabulary,
) -> Vec<Vec<f32>> {
    let step = |len| {
        engine.draft([DraftEntry { sequence, tokens: &tokens[..len] }], vocabulary).unwrap();
        draft_row(engine, sequence)
    };
    (1..=tokens.len()).map(step).collect()
}

#[test]
fn no_logits_depend_on_chunks_neighbours_or_earlier_drafts() {
    for &architecture in WITH_MTP.iter().chain(&["gemma4"]) {
        let pair = Pair::new(architecture);
        let (tokens, next) = (random_tokens(&pair.model, 1, 95), [20, 30, 40]);
        let mut plain = on_cpu(&pair.model, 1, &options());
        let sequence = plain.open().unwrap();
        let logits = plain.feed(sequence, &tokens).unwrap();

        let mut engine = pair.engine(&options());
        let sequence = engine.open().unwrap();
        assert!(engine.feed(sequence, &tokens).unwrap() == logits, "{architecture}");
        let expected = draft(&mut engine, sequence, &next, Whole);
        engine.close(sequence);

        // Now beside another sequence, with a wrong drafted token in each step, and a wrong draft after some.
        let [other, sequence] = [(); 2].map(|()| engine.open().unwrap());
        for (step, chunk) in tokens.chunks(5).enumerate() {
            let fed = [chunk, &[9]].concat();
            let entries = [
                BatchEntry { sequence: other, tokens: &[7, 8], logits: Rows::None },
                BatchEntry { sequence, tokens: &fed, logits: Rows::Drafted(1) },
            ];
            engine.forward(entries).unwrap();
            [other, sequence].into_iter().for_each(|sequence| engine.commit(sequence, 0));
            if step % 9 == 2 {
                draft(&mut engine, sequence, &[11, 12, 13], Frequent);
            }
        }
        for (len, expected) in (1..).zip(&expected) {
            let entries = [other, sequence].map(|sequence| DraftEntry { sequence, tokens: &next[..len] });
            engine.draft(entries, Whole).unwrap();
            assert!(draft_row(&mut engine, sequence) == *expected, "{architecture}");
            assert!(draft_row(&mut engine, other) != *expected);
        }
    }
}

#[test]
fn frequent_tokens_get_the_logits_that_they_have_among_all() {
    let pair = Pair::new("qwen35");
    let (mut engine, frequent) =
        (pair.engine(&options()), FrequentTokens::of(pair.model.config().vocabulary));
    let sequence = engine.open().unwrap();
    engine.feed(sequence, &[5, 6]).unwrap();
    let [whole, part] =
        [Whole, Frequent].map(|vocabulary| draft(&mut engine, sequence, &[7], vocabulary).remove(0));
    assert_eq!(
        part,
        Vec::from_iter((0..frequent.count()).map(|place| whole[frequent.token(place) as usize]))
    );
}

#[test]
fn the_prefix_cache_and_the_disk_bring_the_head_s_pages() {
    for architecture in HEADS {
        let pair = Pair::new(architecture);
        let prompt = Prompt::from(random_tokens(&pair.model, 1, 80));
        let finish = |engine: &mut Engine, sequence| {
            let computed = engine.tokens(sequence).len();
            engine.feed(sequence, &prompt.tokens[computed..]).unwrap();
            draft(engine, sequence, &[7, 8], Whole)
        };
        let (mut first, folder) = (pair.engine(&options()), tempfile::tempdir().unwrap());
        let disk = keep_on_disk(&mut first, &pair.model, folder.path());
        let original = first.open().unwrap();
        prompt.tokens[..64].chunks(1).for_each(|token| _ = first.feed(original, token).unwrap());
        first.share(original);
        first.close(original);
        disk.flush();
        let adopter = first.open_for(&prompt).unwrap();
        assert_eq!(first.adopt(adopter, &prompt.tokens), 64);

        // Its pages have other numbers, and what the head wrote for another text.
        let mut second = pair.engine(&options());
        keep_on_disk(&mut second, &pair.model, folder.path());
        let neighbour = second.open().unwrap();
        second.feed(neighbour, &[7; 150]).unwrap();
        second.truncate(neighbour, 0);
        second.feed(neighbour, &[8]).unwrap();
        let restored = recalled(&mut second, &prompt.tokens);
        assert!(finish(&mut second, restored) == finish(&mut first, adopter), "{architecture}");
    }
}

#[test]
fn greedy_and_sampled_text_is_the_same_in_fewer_steps() {
    for (architecture, temperature) in HEADS.into_iter().flat_map(|each| [(each, 0.0), (each, 0.5)]) {
        let pair = Pair::new(architecture);
        let (prompt, mut rig) = (random_tokens(&pair.model, 1, 20), Rig::new(pair.engine(&options())));
        let answer = rig.run(pair.job(&prompt, temperature, 180));
        assert_eq!(answer.tokens(), pair.plain_answer(&prompt, temperature, 180));
        let Stats { drafted, accepted, .. } = answer.stats();
        assert!(
            accepted > 30 && accepted < drafted,
            "{architecture}, {temperature}: {accepted} of {drafted}"
        );
        assert_eq!(rig.steps + accepted, 180);
        // A step may find no job.
        rig.step();
        assert!(rig.scheduler.is_idle());
    }
}

#[test]
fn answers_that_share_steps_and_pages_are_drafted_for_and_pre_empted() {
    for architecture in HEADS {
        let pair = Pair::new(architecture);
        let mut rig = Rig::new(pair.engine(&Options { pool: Some(288), ..options() }));
        let prompts = [5, 6, 7].map(|last| [random_tokens(&pair.model, 1, 40), vec![last]].concat());
        let answers = prompts.each_ref().map(|prompt| rig.submit(pair.job(prompt, 0.0, 120)));
        rig.finish();
        for (answer, prompt) in answers.iter().zip(&prompts) {
            assert_eq!(answer.tokens(), pair.plain_answer(prompt, 0.0, 120));
            assert!(answer.stats().accepted > 10, "{architecture}: {:?}", answer.stats());
        }
        let load = rig.scheduler.load();
        assert!(load.preemptions > 0 && load.pages.used == 0 && answers[2].stats().cached == 32, "{load:?}");
    }
}

#[test]
fn a_session_goes_on_drafting_after_its_text_is_cut_back() {
    for architecture in HEADS {
        let pair = Pair::new(architecture);
        let (mut rig, mut text) = (Rig::new(pair.engine(&options())), random_tokens(&pair.model, 1, 40));
        for (turn, dropped) in [0, 3, 50, 0].into_iter().enumerate() {
            text.truncate(text.len() - dropped);
            text.push(20);
            let answer = rig.run(Job { cache: CacheUse::Session, ..pair.job(&text, 0.0, 40) });
            assert_eq!(answer.tokens(), pair.plain_answer(&text, 0.0, 40));
            let stats = answer.stats();
            assert!(stats.accepted > 5 && (stats.cached > 0) == (turn > 0), "{architecture}: {stats:?}");
            text.extend(answer.tokens());
        }
    }
}

#[test]
fn a_head_that_is_wrong_or_broken_is_given_up() {
    for filling in [0.0_f32, f32::NAN] {
        let pair = Pair::edited("qwen35", |contents| {
            let projection = &mut contents.tensors["blk.8.nextn.eh_proj.weight"];
            projection.data = filling.to_le_bytes().repeat(projection.data.len() / 4).into();
        });
        let answer = Rig::new(pair.engine(&options())).run(pair.job(&[5, 6], 0.5, 150));
        assert_eq!(answer.tokens(), pair.plain_answer(&[5, 6], 0.5, 150));
        assert!(answer.stats().drafted < 5, "{:?}", answer.stats());
    }
}

#[test]
fn a_head_shares_the_model_s_tables_and_allocates_nothing_in_a_step() {
    let pair = Pair::new("qwen35");
    let (loaded, _plain) =
        (|| pair.model.device_copies().unwrap().bytes(), on_cpu(&pair.model, 1, &options()));
    let (before, mut rig) = (loaded(), Rig::new(pair.engine(&options())));
    let bytes = |start: &str| -> usize {
        pair.model.tensors().filter(|entry| entry.name.starts_with(start)).map(|entry| entry.bytes()).sum()
    };
    assert!(loaded() - before < bytes("blk.8.") + bytes("output.") / 2);

    let (_answer, mut outputs) = (rig.submit(pair.job(&[5], 0.0, 190)), Vec::with_capacity(200));
    (0..12).for_each(|_| rig.step());
    let counts = allocation_counter::measure(|| (0..14).for_each(|_| rig.scheduler.step(&mut outputs)));
    assert!(outputs.len() > 32 && counts.count_total == 0, "{} tokens, {counts:?}", outputs.len());
}

#[test]
fn a_draft_must_go_on_from_its_sequence() {
    let pair = Pair::new("qwen35");
    let mut engine = pair.engine(&options());
    let [empty, sequence] = [(); 2].map(|()| engine.open().unwrap());
    engine.feed(sequence, &[5]).unwrap();
    for (sequence, tokens) in [(empty, &[5][..]), (sequence, &[]), (sequence, &[6, 7])] {
        assert!(matches!(engine.draft([DraftEntry { sequence, tokens }], Whole), Err(Error::Batch(_))));
    }
    assert_eq!(draft(&mut engine, sequence, &[6, 7], Whole).len(), 2);
}
