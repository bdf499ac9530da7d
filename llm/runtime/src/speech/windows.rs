//! Where a window ends, what is kept of its tokens, and where the next one starts.

use std::ops::Range;

use kvern_media::{LogMel, Recording};

use super::special::Special;

/// The samples from one timestamp to the next.
pub(super) const TICK: usize = 2 * LogMel::HOP;
/// The samples over which loudness is measured: a syllable is a few of these.
const BLIP: usize = Recording::RATE / 20;
/// The root mean square under which nothing is audible: 66 dB below full scale.
const INAUDIBLE: f32 = 5e-4;

/// The blips in a pause.
const PAUSE: usize = 6;
/// How far before a window's end its last phrase may end, without the model having stopped early.
const SLACK: usize = 2 * Recording::RATE;

/// A stretch of speech.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    /// When it starts, in seconds.
    pub start: f64,
    /// When it ends.
    pub end: f64,
    /// What is said, with any space that parts it from the segment before.
    pub text: String,
    /// The tokens of that.
    pub tokens: Vec<u32>,
    /// The temperature that its window was decoded at.
    pub temperature: f32,
    /// The mean logprob of that window's tokens.
    pub mean_logprob: f32,
    /// The model's estimate of the probability that nobody speaks in that window.
    pub no_speech: f32,
}

/// The text between two timestamps, and its samples in the window.
#[derive(Debug, PartialEq)]
pub(super) struct Phrase<'a> {
    pub samples: Range<usize>,
    pub tokens: &'a [u32],
}

/// The middle of the quietest pause in the last third of a full window. Cutting there parts no word, whereas the
/// model's timestamps can be a second off within a sentence.
pub(super) fn last_pause(samples: &[f32]) -> usize {
    let levels = Vec::from_iter(samples.chunks_exact(BLIP).map(level));
    let pauses = levels.windows(PAUSE).map(|pause| pause.iter().sum::<f32>()).enumerate();
    let quietest = pauses.skip(levels.len() * 2 / 3).rev().min_by(|(_, a), (_, b)| a.total_cmp(b));
    quietest.map_or(samples.len(), |(start, _)| (start + PAUSE / 2) * BLIP)
}

/// A blip's root mean square, less any constant offset.
fn level(blip: &[f32]) -> f32 {
    let mean = blip.iter().sum::<f32>() / blip.len() as f32;
    (blip.iter().map(|sample| (sample - mean).powi(2)).sum::<f32>() / BLIP as f32).sqrt()
}

/// The phrases to keep of a window of `len` samples, and how many of those samples are done with.
///
/// `is_last` tells whether the recording ends with the window, and `is_whole` whether the model ended the tokens.
pub(super) fn settle<'a>(
    tokens: &'a [u32],
    special: &Special,
    len: usize,
    is_last: bool,
    is_whole: bool,
) -> (Vec<Phrase<'a>>, usize) {
    let sample = |time: u32| ((time - special.first_time) as usize * TICK).min(len);
    let (mut phrases, mut start, mut rest) = (Vec::new(), 0, tokens);
    while let Some(at) = rest.iter().position(|&token| special.is_time(token)) {
        let end = sample(rest[at]);
        phrases.extend((at > 0).then(|| Phrase { samples: start..end, tokens: &rest[..at] }));
        (start, rest) = (end, &rest[at + 1..]);
    }
    // A segment that is opened and left empty goes on past the window.
    let has_more = !is_whole
        || matches!(*tokens, [.., before, last] if special.is_time(before) && special.is_time(last));
    // The model may stop while people still speak, and the next window then takes up what follows the last phrase.
    let resumes = phrases.last().map(|phrase| phrase.samples.end).filter(|&end| end >= Recording::RATE);
    match resumes.filter(|end| has_more || (!is_last && rest.is_empty() && end + SLACK < len)) {
        Some(end) => (phrases, end),
        None => {
            phrases.extend((!rest.is_empty()).then_some(Phrase { samples: start..len, tokens: rest }));
            (phrases, len)
        }
    }
}

/// How the loudness of some sound varies.
pub(super) struct Loudness {
    /// That of each audible blip, in rising order.
    levels: Vec<f32>,
}

impl Loudness {
    pub fn of(samples: &[f32]) -> Self {
        let mut levels = Vec::from_iter(samples.chunks(BLIP).map(level).filter(|&it| it >= INAUDIBLE));
        levels.sort_by(f32::total_cmp);
        Self { levels }
    }

    pub fn is_inaudible(&self) -> bool {
        self.levels.is_empty()
    }

    /// Whether it is as brief as a click or as steady as a hum or a hiss. Speech comes in bursts.
    pub fn is_like_noise(&self) -> bool {
        let count = self.levels.len();
        count * BLIP < Recording::RATE || self.levels[count - 1] < 2.0 * self.levels[count / 2]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: usize = Recording::RATE;

    /// The phrases as their seconds and first token, and the seconds that are done with. 100 + n is the time n.
    fn settled(tokens: &[u32], is_last: bool, is_whole: bool) -> (Vec<[usize; 3]>, usize) {
        let special = Special::TINY;
        let tokens = Vec::from_iter(
            tokens.iter().map(|&token| if token < 100 { token } else { 100 + (token - 100) * 50 }),
        );
        let (phrases, done) = settle(&tokens, &special, 30 * SECOND, is_last, is_whole);
        let shown = |it: &Phrase| [it.samples.start / SECOND, it.samples.end / SECOND, it.tokens[0] as usize];
        (phrases.iter().map(shown).collect(), done / SECOND)
    }

    #[test]
    fn the_next_window_hears_again_all_that_is_not_settled() {
        let two = vec![[0, 9, 1], [10, 20, 2]];
        // The model stops early; it is cut in a phrase; it ends near the window's end.
        assert_eq!(settled(&[100, 1, 109, 110, 2, 120], false, true), (two.clone(), 20));
        assert_eq!(settled(&[100, 1, 109, 110, 2, 120, 120, 3], false, false), (two, 20));
        assert_eq!(settled(&[100, 1, 129], false, true), (vec![[0, 29, 1]], 30));
    }

    #[test]
    fn a_window_ends_in_a_late_pause() {
        let mut samples = Vec::from_iter((0..30 * SECOND).map(|at| (at as f32).sin()));
        samples[5 * SECOND..9 * SECOND].fill(0.0);
        samples[24 * SECOND..25 * SECOND].iter_mut().for_each(|sample| *sample /= 10.0);
        assert_eq!(last_pause(&samples) / SECOND, 24);
    }

    #[test]
    fn the_last_window_keeps_all_unless_the_model_has_more_to_say() {
        assert_eq!(settled(&[100, 1, 109, 110, 2, 130], true, true), (vec![[0, 9, 1], [10, 30, 2]], 30));
        assert_eq!(settled(&[100, 1, 109, 110, 2], true, true), (vec![[0, 9, 1], [10, 30, 2]], 30));
        assert_eq!(settled(&[100, 1, 109, 110], true, true), (vec![[0, 9, 1]], 9));
    }

    #[test]
    fn only_sound_that_lasts_and_varies_is_like_speech() {
        let tone = |level: f32, len: usize| (0..len).map(move |at| level * (at as f32).sin());
        let of = |parts: &[(f32, usize)]| {
            Loudness::of(&Vec::from_iter(parts.iter().flat_map(|&(level, len)| tone(level, len))))
        };
        assert!(of(&[(1e-4, SECOND)]).is_inaudible() && !of(&[(1e-2, SECOND)]).is_inaudible());
        assert!(of(&[(0.1, 3 * SECOND), (0.0, 9 * SECOND)]).is_like_noise());
        assert!(of(&[(0.5, SECOND / 10), (0.01, SECOND / 2)]).is_like_noise());
        assert!(!of(&[(0.5, SECOND), (0.01, 2 * SECOND)]).is_like_noise());
    }

    #[test]
    fn a_window_always_moves_on() {
        assert_eq!(settled(&[100], false, true), (vec![], 30));
        assert_eq!(settled(&[100, 1], false, false), (vec![[0, 30, 1]], 30));
    }
}
