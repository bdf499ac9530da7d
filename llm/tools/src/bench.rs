//! Times prompts and decoding by llama-bench's method: random tokens, no sampling, one warm-up run.

use std::fmt;
use std::time::Instant;

use kvern_engine::{BatchEntry, Engine, Options, Rows, SequenceId};

use crate::{Error, Samples};

/// One measurement. The counts of tokens are for each sequence.
#[derive(Clone, Copy, Debug)]
pub struct Test {
    /// Tokens fed in chunks, with logits for the last.
    pub prompt: usize,
    /// Tokens then fed one a step, each with logits.
    pub generate: usize,
    /// Tokens in the cache before the clock starts.
    pub depth: usize,
    /// Sequences, which share each decoding step.
    pub sequences: usize,
}

/// The name that llama-bench gives, such as `pp512` or `tg128 @ d4096`.
impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.prompt, self.generate) {
            (prompt, 0) => write!(f, "pp{prompt}")?,
            (0, generate) => write!(f, "tg{generate}")?,
            (prompt, generate) => write!(f, "pp{prompt}+tg{generate}")?,
        }
        if self.depth > 0 { write!(f, " @ d{}", self.depth) } else { Ok(()) }
    }
}

/// `options`, with room for each of `tests`.
pub fn fit(options: Options, tests: &[Test]) -> Options {
    let context = tests.iter().map(|test| test.depth + test.prompt + test.generate).max();
    let sequences = tests.iter().map(|test| test.sequences).max().unwrap_or(1);
    Options { context, sequences, outputs: sequences, ..options }
}

/// Runs `test` once to warm up and then `repetitions` times, calling `progress` after each of those.
/// Returns the rates, in tokens a second over all sequences.
pub fn measure(
    engine: &mut Engine,
    test: Test,
    repetitions: usize,
    mut progress: impl FnMut(),
) -> Result<Samples, Error> {
    let mut runner = Runner { engine, sequences: Vec::new(), rng: fastrand::Rng::with_seed(0) };
    for _ in 0..test.sequences {
        let lead_in = runner.random(test.depth);
        runner.sequences.push((runner.engine.open()?, lead_in));
    }
    runner.run(test.prompt, test.generate.min(1))?;
    let mut rates = Samples::default();
    for _ in 0..repetitions {
        let seconds = runner.run(test.prompt, test.generate)?;
        rates.push(((test.prompt + test.generate) * test.sequences) as f64 / seconds);
        progress();
    }
    Ok(rates)
}

struct Runner<'e> {
    engine: &'e mut Engine,
    /// Each with the tokens that it holds before the clock starts.
    sequences: Vec<(SequenceId, Vec<u32>)>,
    rng: fastrand::Rng,
}

impl Runner<'_> {
    fn random(&mut self, len: usize) -> Vec<u32> {
        (0..len).map(|_| self.rng.u32(..self.engine.vocabulary() as u32)).collect()
    }

    /// Brings each sequence back to its lead-in, extends it, and returns the seconds that the extension took.
    fn run(&mut self, prompt: usize, generate: usize) -> Result<f64, Error> {
        let prompts: Vec<_> = (0..self.sequences.len()).map(|_| self.random(prompt)).collect();
        let generated = self.random(generate * self.sequences.len());
        let Self { engine, sequences, .. } = self;
        for &(sequence, ref lead_in) in &*sequences {
            // Sliding and recurrent layers may go back further than they are asked to.
            engine.truncate(sequence, lead_in.len());
            engine.checkpoint_at(sequence, lead_in.len());
            if let missing @ [_, ..] = &lead_in[engine.tokens(sequence).len()..] {
                engine.feed(sequence, missing)?;
            }
        }
        let entries = generated.chunks(1).zip(sequences.iter().cycle());
        let entries: Vec<_> = entries
            .map(|(tokens, &(sequence, _))| BatchEntry { sequence, tokens, logits: Rows::Last })
            .collect();
        let chunk = engine.chunk();

        let started = Instant::now();
        for (&(sequence, _), prompt) in sequences.iter().zip(&prompts).filter(|_| prompt > 0) {
            engine.feed(sequence, prompt)?;
        }
        for step in entries.chunks(sequences.len().max(1)).flat_map(|round| round.chunks(chunk)) {
            engine.forward(step.iter().cloned())?;
            step.iter().for_each(|entry| engine.commit(entry.sequence, 0));
        }
        Ok(started.elapsed().as_secs_f64())
    }
}

impl Drop for Runner<'_> {
    fn drop(&mut self) {
        self.sequences.iter().for_each(|&(sequence, _)| self.engine.close(sequence));
    }
}
