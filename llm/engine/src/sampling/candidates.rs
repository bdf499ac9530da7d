//! The tokens still in the running, and the filters that thin them out.
//!
//! No filter relies on another's order, and none sorts more than it keeps.

use std::cmp::Ordering;

use kvern_plan::Entry;

use crate::Error;

#[derive(Clone, Copy)]
struct Candidate {
    token: u32,
    logit: f32,
    /// Valid after [`Candidates::normalise`].
    probability: f32,
}

/// Likeliest first. Ties go to the lower token, so that the order is total.
fn by_logit(a: &Candidate, b: &Candidate) -> Ordering {
    b.logit.total_cmp(&a.logit).then(a.token.cmp(&b.token))
}

/// Never empty between [`top_k`](Self::top_k) and [`draw`](Self::draw).
#[derive(Default)]
pub(super) struct Candidates(Vec<Candidate>);

impl Candidates {
    /// Starts afresh with the `k` likeliest tokens. False if every token is ruled out.
    pub fn top_k(&mut self, logits: &[f32], k: usize) -> bool {
        const BLOCK: usize = 64;
        let k = k.min(logits.len());
        self.0.clear();
        self.0.reserve(logits.len().min(2 * k + BLOCK));
        // The floor rises to the k-th best so far, after which one vector test skips most blocks.
        let mut floor = f32::NEG_INFINITY;
        for (block, first) in logits.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
            if block.iter().fold(false, |any, &logit| any | (logit > floor)) {
                let above = block.iter().zip(first..).filter(|&(&logit, _)| logit > floor);
                self.0.extend(above.map(|(&logit, token)| Candidate { token, logit, probability: 0.0 }));
                if self.0.len() >= 2 * k {
                    floor = self.keep_best(k);
                }
            }
        }
        if self.0.len() > k {
            self.keep_best(k);
        }
        !self.0.is_empty()
    }

    /// As [`top_k`](Self::top_k), from at least `k` of the highest logits.
    pub fn top_k_of(&mut self, highest: &[Entry], k: usize) {
        self.0.clear();
        self.0.extend(highest.iter().map(|entry| Candidate {
            token: entry.position,
            logit: entry.value,
            probability: 0.0,
        }));
        self.keep_best(k);
    }

    pub fn tokens(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|candidate| candidate.token)
    }

    /// Puts the likeliest first.
    pub fn sort(&mut self) {
        self.0.sort_unstable_by(by_logit);
    }

    /// Keeps the `k` likeliest that are allowed. False if there are fewer, and then any may be left.
    pub fn keep_allowed(
        &mut self,
        k: usize,
        mut allows: impl FnMut(u32) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        self.sort();
        let mut kept = 0;
        for index in 0..self.0.len() {
            if kept < k && allows(self.0[index].token)? {
                self.0[kept] = self.0[index];
                kept += 1;
            }
        }
        self.0.truncate(kept);
        Ok(kept == k)
    }

    /// Keeps the tokens whose surprise is nearest the entropy, up to probability `mass`.
    pub fn typical(&mut self, mass: f32) {
        self.normalise(1.0);
        // Surprise less entropy is the mean logit less the token's own.
        let mean: f64 = self.0.iter().map(|c| f64::from(c.probability) * f64::from(c.logit)).sum();
        let distance = |c: &Candidate| (f64::from(c.logit) - mean).abs();
        self.keep_mass(mass, |a, b| distance(a).total_cmp(&distance(b)).then(a.token.cmp(&b.token)));
    }

    /// Keeps the likeliest tokens, up to probability `mass`, and then applies [`min_p`](Self::min_p).
    pub fn top_p(&mut self, mass: f32, share: f32) {
        self.normalise(1.0);
        // Both keep a run from the top, so the cheaper can go first and leave less to sort.
        self.min_p(share);
        self.keep_mass(mass, by_logit);
    }

    /// Keeps the tokens at least `share` times as likely as the likeliest.
    pub fn min_p(&mut self, share: f32) {
        let floor = self.best().logit + share.clamp(0.0, 1.0).ln();
        self.0.retain(|c| c.logit >= floor);
    }

    /// Of the tokens with probability `threshold` or more, keeps only the least likely.
    pub fn exclude_top(&mut self, threshold: f32) {
        self.normalise(1.0);
        if let Some(last) = self.0.iter().copied().filter(|c| c.probability >= threshold).max_by(by_logit) {
            self.0.retain(|c| by_logit(c, &last).is_ge());
        }
    }

    /// The token at `point`, from 0 to 1, of the distribution. At temperature 0, the likeliest.
    pub fn draw(&mut self, temperature: f32, mut point: f64) -> u32 {
        if temperature > 0.0 {
            self.normalise(temperature);
            for candidate in &self.0 {
                point -= f64::from(candidate.probability);
                if point < 0.0 {
                    return candidate.token;
                }
            }
        }
        self.best().token
    }

    fn best(&self) -> Candidate {
        self.0.iter().copied().min_by(by_logit).expect("every filter keeps a token")
    }

    /// Keeps the `k` likeliest, and returns the lowest logit among them.
    fn keep_best(&mut self, k: usize) -> f32 {
        let lowest = self.0.select_nth_unstable_by(k - 1, by_logit).1.logit;
        self.0.truncate(k);
        lowest
    }

    fn normalise(&mut self, temperature: f32) {
        let top = self.best().logit;
        let mut total = 0.0;
        for candidate in &mut self.0 {
            candidate.probability = ((candidate.logit - top) / temperature).exp();
            total += f64::from(candidate.probability);
        }
        self.0.iter_mut().for_each(|c| c.probability /= total as f32);
    }

    /// Keeps the shortest run from the front of `order` that has probability `mass`.
    fn keep_mass(&mut self, mass: f32, order: impl Fn(&Candidate, &Candidate) -> Ordering) {
        let (mut sorted, mut total) = (0, 0.0);
        while sorted < self.0.len() {
            let rest = &mut self.0[sorted..];
            let more = (8 * sorted).max(256).min(rest.len());
            rest.select_nth_unstable_by(more - 1, &order);
            rest[..more].sort_unstable_by(&order);
            for (index, candidate) in rest[..more].iter().enumerate() {
                total += f64::from(candidate.probability);
                if total >= f64::from(mass) {
                    return self.0.truncate(sorted + index + 1);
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
    fn xtc_keeps_the_last_token_over_its_threshold() {
        assert_eq!(kept(&[0.1, 0.4, 0.2, 0.3], |c| c.exclude_top(0.19)), [0, 2]);
        assert_eq!(kept(&[0.1, 0.4, 0.2, 0.3], |c| c.exclude_top(0.39)), [0, 1, 2, 3]);
    }

    #[test]
    fn draws_follow_the_tempered_distribution() {
        let mut candidates = Candidates::default();
        candidates.top_k(&[0.25_f32.ln(), 0.75_f32.ln()], 2);
        let mut share = |temperature| {
            (0..1000).filter(|&i| candidates.draw(temperature, (f64::from(i) + 0.5) / 1000.0) == 1).count()
        };
        assert_eq!([share(1.0), share(0.5), share(1e-30), share(0.0)], [750, 900, 1000, 1000]);
    }
}
