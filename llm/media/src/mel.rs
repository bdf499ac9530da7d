//! The log-mel spectrogram, with Whisper's sizes and scaling.

use std::f64::consts::TAU;
use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};

use crate::Recording;

/// The samples under a frame: 25 ms.
const FRAME_LEN: usize = 400;
const BINS: usize = FRAME_LEN / 2 + 1;
/// The decades below the loudest value that are kept.
const RANGE: f32 = 8.0;

/// Slaney's scale is linear up to 1 kHz, which is this many mels, and logarithmic above.
const KNEE: f64 = 15.0;
/// The growth of the logarithm of the frequency with each mel above that.
const LOG_STEP: f64 = 0.068_751_777_420_949_12;

/// Computes spectrograms of one number of bands.
pub struct LogMel {
    fft: Arc<dyn RealToComplex<f32>>,
    hann: Vec<f32>,
    /// For each band, its first bin and the weights from there on.
    filters: Vec<(usize, Vec<f32>)>,
}

impl LogMel {
    /// The samples from one frame to the next: 10 ms.
    pub const HOP: usize = 160;

    /// With triangular filters of equal area, evenly spaced in mels up to half of the rate.
    pub fn new(bands: usize) -> Self {
        let top = KNEE + (Recording::RATE as f64 / 2000.0).ln() / LOG_STEP;
        let edge = |index: usize| hertz(top * index as f64 / (bands + 1) as f64);
        let filter = |band: usize| {
            let [low, centre, high] = [band, band + 1, band + 2].map(edge);
            let weight = |bin: usize| {
                let at = (bin * Recording::RATE) as f64 / FRAME_LEN as f64;
                (f64::min((at - low) / (centre - low), (high - at) / (high - centre)) * 2.0 / (high - low))
                    as f32
            };
            let first = (0..BINS).find(|&bin| weight(bin) > 0.0).unwrap_or(BINS);
            (first, (first..BINS).map(weight).take_while(|&weight| weight > 0.0).collect())
        };
        Self {
            fft: RealFftPlanner::new().plan_fft_forward(FRAME_LEN),
            hann: (0..FRAME_LEN)
                .map(|at| (0.5 - 0.5 * (TAU * at as f64 / FRAME_LEN as f64).cos()) as f32)
                .collect(),
            filters: (0..bands).map(filter).collect(),
        }
    }

    /// `[band, frame]` for so many frames, which are at least 3. Silence follows the samples, and mirrors lie beyond that.
    pub fn of(&self, samples: &[f32], frames: usize) -> Vec<f32> {
        let last = frames * Self::HOP - 1;
        let sample =
            |at: usize| samples.get(last - last.abs_diff(at.abs_diff(FRAME_LEN / 2))).copied().unwrap_or(0.0);
        let (mut frame, mut spectrum) = (self.fft.make_input_vec(), self.fft.make_output_vec());
        let (mut scratch, mut levels) =
            (self.fft.make_scratch_vec(), vec![0.0_f32; self.filters.len() * frames]);
        for time in 0..frames {
            for (at, (windowed, share)) in frame.iter_mut().zip(&self.hann).enumerate() {
                *windowed = sample(time * Self::HOP + at) * share;
            }
            self.fft
                .process_with_scratch(&mut frame, &mut spectrum, &mut scratch)
                .expect("it made the buffers");
            for (band, (first, weights)) in self.filters.iter().enumerate() {
                let power: f32 =
                    spectrum[*first..].iter().zip(weights).map(|(bin, weight)| bin.norm_sqr() * weight).sum();
                levels[band * frames + time] = power.max(1e-10).log10();
            }
        }
        let floor = levels.iter().copied().fold(f32::MIN, f32::max) - RANGE;
        levels.iter().map(|level| (level.max(floor) + 4.0) / 4.0).collect()
    }
}

fn hertz(mels: f64) -> f64 {
    1000.0 * if mels < KNEE { mels / KNEE } else { (LOG_STEP * (mels - KNEE)).exp() }
}
