//! One channel of sound, brought to another rate as it streams by.

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};

/// About how many samples go in at once.
const CHUNK: usize = 1024;

pub(crate) struct Resampling {
    pub from: usize,
    to: usize,
    /// `None` if the two rates are one.
    resampler: Option<Fft<f32>>,
    waiting: Vec<f32>,
    taken: usize,
    /// The samples that have come out, with those of the filter's delay.
    made: usize,
}

impl Resampling {
    /// Neither rate may be 0.
    pub fn new(from: usize, to: usize) -> Self {
        let resampler = (from != to)
            .then(|| Fft::new(from, to, CHUNK, 1, FixedSync::Both).expect("the rates are positive"));
        Self { from, to, resampler, waiting: Vec::new(), taken: 0, made: 0 }
    }

    /// Takes more samples, and appends those that they settle to `out`.
    pub fn push(&mut self, samples: impl ExactSizeIterator<Item = f32>, out: &mut Vec<f32>) {
        self.taken += samples.len();
        let Some(resampler) = &self.resampler else { return out.extend(samples) };
        self.waiting.extend(samples);
        let len = resampler.input_frames_next();
        while self.waiting.len() >= len {
            self.run(usize::MAX, out);
        }
    }

    /// Appends the rest, so that the result lasts as long as the source.
    pub fn finish(mut self, out: &mut Vec<f32>) {
        let Some(resampler) = &self.resampler else { return };
        let end = resampler.output_delay() + (self.taken as u64 * self.to as u64 / self.from as u64) as usize;
        let len = resampler.input_frames_next();
        while self.made < end {
            self.waiting.resize(len, 0.0);
            self.run(end, out);
        }
    }

    /// Resamples one chunk, and keeps what comes after the delay and before `end`.
    fn run(&mut self, end: usize, out: &mut Vec<f32>) {
        let resampler = self.resampler.as_mut().expect("the rates differ");
        let (len, mut made) = (resampler.input_frames_next(), vec![0.0; resampler.output_frames_next()]);
        let (count, first) = (made.len(), self.made);
        let source = InterleavedSlice::new(&self.waiting[..len], 1, len).expect("it has that length");
        let mut result = InterleavedSlice::new_mut(&mut made, 1, count).expect("it has that length");
        resampler
            .process_into_buffer(&source, &mut result, None)
            .expect("the buffers are those it asked for");
        let [start, end] = [resampler.output_delay(), end].map(|at| at.saturating_sub(first).min(count));
        out.extend_from_slice(&made[start..end]);
        self.waiting.drain(..len);
        self.made += count;
    }
}
