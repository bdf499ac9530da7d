//! The tokens still in the running, and the filters that thin them out.
//!
//! No filter relies on another's order, and none sorts more than it keeps.

use std::cmp::Ordering;

use kvern_plan::Entry;

use crate::Error;

/// Below this, dividing by a temperature could overflow, and only the likeliest token has a chance anyway.
pub(super) const LOWEST_TEMPERATURE: f32 = 1e-6;

#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub token: u32,
    logit: f32,
    /// Valid after [`Candidates::normalise`].
    pub probability: f32,
}

/// Likeliest first. Ties go to the lower token, so that the order is total.
fn by_logit(a: &Candidate, b: &Candidate) -> Ordering {
    b.logit.total_cmp(&a.logit).then(a.token.cmp(&b.token))
}

/// Never empty between [`top_k`](Self::top_k) and [`draw`](Self::draw).
#[derive(Default)]
pub(super) struct Candidates {
    kept: Vec<Candidate>,
    /// Those that top-n-sigma ruled out. As in llama.cpp, dynamic temperature counts them until a filter cuts the tail.
    excluded: usize,
}

impl Candidates {
    /// Starts afresh with the `k` likeliest tokens. False if every token is ruled out.
    pub fn top_k(&mut self, logits: &[f32], k: usize) -> bool {
        const BLOCK: usize = 64;
        let k = k.min(logits.len());
        self.kept.clear();
        self.excluded = 0;
        self.kept.reserve(logits.len().min(2 * k + BLOCK));
        // The floor rises to the k-th best so far, after which one vector test skips most blocks.
        let mut floor = f32::NEG_INFINITY;
        for (block, first) in logits.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
            if block.iter().fold(false, |any, &logit| any | (logit > floor)) {
                let above = block.iter().zip(first..).filter(|&(&logit, _)| logit > floor);
                self.kept.extend(above.map(|(&logit, token)| Candidate { token, logit, probability: 0.0 }));
                if self.kept.len() >= 2 * k {
                    floor = self.keep_best(k);
                }
            }
        }
        if self.kept.len() > k {
            self.keep_best(k);
        }
        !self.kept.is_empty()
    }

    /// As [`top_k`](Self::top_k), from at least `k` of the highest logits.
    pub fn top_k_of(&mut self, highest: &[Entry], k: usize) {
        self.kept.clear();
        self.excluded = 0;
        self.kept.extend(highest.iter().map(|entry| Candidate {
            token: entry.position,
            logit: entry.value,
            probability: 0.0,
        }));
        self.keep_best(k);
    }

    pub fn len(&self) -> usize {
        self.kept.len()
    }

    pub fn tokens(&self) -> impl Iterator<Item = u32> {
        self.kept.iter().map(|candidate| candidate.token)
    }

    /// After a draw, the chance that each token had.
    pub fn probabilities(&self) -> impl Iterator<Item = (u32, f32)> {
        self.kept.iter().map(|candidate| (candidate.token, candidate.probability))
    }

    /// The `k` highest logits, in falling order.
    pub fn highest_logits(&mut self, k: usize) -> Vec<f32> {
        let k = k.min(self.kept.len());
        self.kept.select_nth_unstable_by(k - 1, by_logit);
        self.kept[..k].sort_unstable_by(by_logit);
        self.kept[..k].iter().map(|candidate| candidate.logit).collect()
    }

    /// Has `change` work on their logits at their places in `row`, whose other numbers mean nothing.
    pub fn change_in(&mut self, row: &mut [f32], change: impl FnOnce(&mut [f32])) {
        self.kept.iter().for_each(|c| row[c.token as usize] = c.logit);
        change(row);
        self.kept.iter_mut().for_each(|c| c.logit = row[c.token as usize].clamp(f32::MIN, f32::MAX));
    }

    /// Keeps the `k` likeliest.
    pub fn truncate(&mut self, k: usize) {
        if self.kept.len() > k {
            self.keep_best(k);
        }
        self.excluded = self.excluded.min(k - self.kept.len());
    }

    /// Keeps the tokens whose logits are within `n` standard deviations of the highest.
    pub fn top_n_sigma(&mut self, n: f32) {
        let (count, logits) = (self.kept.len(), self.kept.iter().map(|c| f64::from(c.logit)));
        let mean = logits.clone().sum::<f64>() / count as f64;
        let variance = logits.map(|logit| (logit - mean).powi(2)).sum::<f64>() / count as f64;
        let floor = self.best().logit - n * variance.sqrt() as f32;
        self.kept.retain(|c| c.logit >= floor);
        self.excluded += count - self.kept.len();
    }

    /// Puts the likeliest first.
    pub fn sort(&mut self) {
        self.kept.sort_unstable_by(by_logit);
    }

    /// Keeps the `k` likeliest that are allowed. False if there are fewer, and then any may be left.
    pub fn keep_allowed(
        &mut self,
        k: usize,
        mut allows: impl FnMut(u32) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        self.sort();
        let mut kept = 0;
        for index in 0..self.kept.len() {
            if kept < k && allows(self.kept[index].token)? {
                self.kept[kept] = self.kept[index];
                kept += 1;
            }
        }
        self.kept.truncate(kept);
        Ok(kept == k)
    }

    /// Keeps the tokens whose surprise is nearest the entropy, up to probability `mass`.
    pub fn typical(&mut self, mass: f32) {
        self.normalise();
        // Surprise less entropy is the mean logit less the token's own.
        let mean: f64 = self.kept.iter().map(|c| f64::from(c.probability) * f64::from(c.logit)).sum();
        let distance = |c: &Candidate| (f64::from(c.logit) - mean).abs();
        self.keep_mass(mass, |a, b| distance(a).total_cmp(&distance(b)).then(a.token.cmp(&b.token)));
    }

    /// Keeps the likeliest tokens, up to probability `mass`, and then applies [`min_p`](Self::min_p).
    pub fn top_p(&mut self, mass: f32, share: f32) {
        self.normalise();
        // Both keep a run from the top, so the cheaper can go first and leave less to sort.
        self.min_p(share);
        self.keep_mass(mass, by_logit);
    }

    /// Keeps the tokens at least `share` times as likely as the likeliest.
    pub fn min_p(&mut self, share: f32) {
        let floor = self.best().logit + share.clamp(0.0, 1.0).ln();
        self.kept.retain(|c| c.logit >= floor);
        self.excluded = 0;
    }

    /// Keeps the likeliest token, and those with this probability or more.
    pub fn min_probability(&mut self, floor: f32) {
        self.normalise();
        let floor = floor.min(self.best().probability);
        self.kept.retain(|c| c.probability >= floor);
    }

    /// Of the tokens with probability `threshold` or more, keeps only the least likely.
    pub fn exclude_top(&mut self, threshold: f32) {
        self.normalise();
        if let Some(last) = self.kept.iter().copied().filter(|c| c.probability >= threshold).max_by(by_logit)
        {
            self.kept.retain(|c| by_logit(c, &last).is_ge());
        }
    }

    /// Their entropy, as a share of the most that so many tokens can have.
    pub fn relative_entropy(&mut self) -> f32 {
        self.normalise();
        let probabilities = self.kept.iter().map(|c| f64::from(c.probability)).filter(|&p| p > 0.0);
        let entropy: f64 = probabilities.map(|p| -p * p.ln()).sum();
        let count = (self.kept.len() + self.excluded).max(2);
        (entropy / (count as f64).ln()) as f32
    }

    /// Divides the logits. At temperature 0, keeps only the likeliest.
    pub fn temper(&mut self, temperature: f32) {
        if temperature < LOWEST_TEMPERATURE {
            return self.truncate(1);
        }
        self.kept.iter_mut().for_each(|c| c.logit = (c.logit / temperature).clamp(f32::MIN, f32::MAX));
    }

    /// The candidate at `point`, from 0 to 1, of the distribution.
    pub fn draw(&mut self, mut point: f64) -> Candidate {
        self.normalise();
        let drawn = self.kept.iter().copied().find(|candidate| {
            point -= f64::from(candidate.probability);
            point < 0.0
        });
        drawn.unwrap_or_else(|| self.best())
    }

    /// Draws by the logits that `reshape` makes of the probabilities. The result has the probability from before.
    pub fn draw_reshaped(&mut self, point: f64, reshape: impl Fn(f32) -> f32) -> Candidate {
        self.normalise();
        let before = self.kept.clone();
        self.kept.iter_mut().for_each(|c| c.logit = reshape(c.probability));
        let token = self.draw(point).token;
        before.into_iter().find(|c| c.token == token).expect("it was drawn from these")
    }

    fn best(&self) -> Candidate {
        self.kept.iter().copied().min_by(by_logit).expect("every filter keeps a token")
    }

    /// Keeps the `k` likeliest, and returns the lowest logit among them.
    fn keep_best(&mut self, k: usize) -> f32 {
        let lowest = self.kept.select_nth_unstable_by(k - 1, by_logit).1.logit;
        self.kept.truncate(k);
        lowest
    }

    fn normalise(&mut self) {
        let top = self.best().logit;
        let mut total = 0.0;
        for candidate in &mut self.kept {
            candidate.probability = (candidate.logit - top).exp();
            total += f64::from(candidate.probability);
        }
        self.kept.iter_mut().for_each(|c| c.probability /= total as f32);
    }

    /// Keeps the shortest run from the front of `order` that has probability `mass`.
    fn keep_mass(&mut self, mass: f32, order: impl Fn(&Candidate, &Candidate) -> Ordering) {
        self.excluded = 0;
        let (mut sorted, mut total) = (0, 0.0);
        while sorted < self.kept.len() {
            let rest = &mut self.kept[sorted..];
            let more = (8 * sorted).max(256).min(rest.len());
            rest.select_nth_unstable_by(more - 1, &order);
            rest[..more].sort_unstable_by(&order);
            for (index, candidate) in rest[..more].iter().enumerate() {
                total += f64::from(candidate.probability);
                if total >= f64::from(mass) {
                    return self.kept.truncate(sorted + index + 1);
                }
            }
            sorted += more;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(candidates: &Candidates) -> Vec<u32> {
        let mut tokens: Vec<u32> = candidates.tokens().collect();
        tokens.sort_unstable();
        tokens
    }

    fn kept(probabilities: &[f32], filter: impl Fn(&mut Candidates)) -> Vec<u32> {
        let logits: Vec<f32> = probabilities.iter().map(|p| p.ln() + 3.0).collect();
        let mut candidates = Candidates::default();
        candidates.top_k(&logits, usize::MAX);
        filter(&mut candidates);
        tokens(&candidates)
    }

    #[test]
    fn top_k_agrees_with_a_full_sort() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut candidates = Candidates::default();
        for _ in 0..200 {
            let logits: Vec<f32> = (0..rng.usize(1..3000)).map(|_| rng.i32(-200..200) as f32).collect();
            let k = rng.usize(1..300);
            let mut expected: Vec<u32> = (0..logits.len() as u32).collect();
            expected.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
            expected.truncate(k);
            expected.sort_unstable();
            assert!(candidates.top_k(&logits, k));
            assert_eq!(tokens(&candidates), expected);
        }
        assert!(!candidates.top_k(&[f32::NEG_INFINITY; 3], 2));
    }

    #[test]
    fn top_p_keeps_the_token_that_crosses_the_mass() {
        let probabilities = [0.1, 0.4, 0.2, 0.3];
        assert_eq!(kept(&probabilities, |c| c.top_p(0.0, 0.0)), [1]);
        assert_eq!(kept(&probabilities, |c| c.top_p(0.69, 0.0)), [1, 3]);
        assert_eq!(kept(&probabilities, |c| c.top_p(0.71, 0.0)), [1, 2, 3]);
        assert_eq!(kept(&[1.0; 10_000], |c| c.top_p(0.499_95, 0.0)), (0..5000).collect::<Vec<_>>());
    }

    #[test]
    fn top_p_counts_the_mass_that_min_p_drops() {
        let probabilities = [0.1, 0.4, 0.2, 0.3];
        assert_eq!(kept(&probabilities, |c| c.top_p(0.5, 0.7)), [1, 3]);
        assert_eq!(kept(&probabilities, |c| c.top_p(0.95, 0.7)), [1, 3]);
    }

    #[test]
    fn typical_may_drop_the_likeliest_token() {
        assert_eq!(kept(&[0.4, 0.2, 0.2, 0.2], |c| c.typical(0.5)), [1, 2, 3]);
        assert_eq!(kept(&[0.97, 0.01, 0.01, 0.01], |c| c.typical(0.5)), [0]);
    }

    #[test]
    fn min_p_is_relative_to_the_likeliest_token() {
        assert_eq!(kept(&[0.1, 0.4, 0.2, 0.3], |c| c.min_p(0.49)), [1, 2, 3]);
        assert_eq!(kept(&[0.1, 0.4, 0.2, 0.3], |c| c.min_p(1.0)), [1]);
    }

    #[test]
    fn top_n_sigma_measures_from_the_highest_logit() {
        // The logits are 0, 1, 2 and 3 from the lowest, with a deviation of 1.118.
        let probabilities = [0.0, 1.0, 2.0, 3.0].map(f32::exp);
        assert_eq!(kept(&probabilities, |c| c.top_n_sigma(0.89)), [3]);
        assert_eq!(kept(&probabilities, |c| c.top_n_sigma(1.79)), [1, 2, 3]);
    }

    #[test]
    fn xtc_keeps_the_last_token_over_its_threshold() {
        assert_eq!(kept(&[0.1, 0.4, 0.2, 0.3], |c| c.exclude_top(0.19)), [0, 2]);
        assert_eq!(kept(&[0.1, 0.4, 0.2, 0.3], |c| c.exclude_top(0.39)), [0, 1, 2, 3]);
    }

    #[test]
    fn draws_follow_the_tempered_distribution() {
        let mut candidates = Candidates::default();
        let mut share = |temperature| {
            candidates.top_k(&[0.25_f32.ln(), 0.75_f32.ln()], 2);
            candidates.temper(temperature);
            (0..1000).filter(|&i| candidates.draw((f64::from(i) + 0.5) / 1000.0).token == 1).count()
        };
        assert_eq!([share(1.0), share(0.5), share(1e-30), share(0.0)], [750, 900, 1000, 1000]);
    }
}
