//! How likely the model found a token, before any sampling.

/// A token, and the natural logarithm of its probability.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Logprob {
    /// The token.
    pub token: u32,
    /// The logarithm.
    pub logprob: f32,
}

/// The token at one position, and the likeliest ones there.
#[derive(Clone, Debug, PartialEq)]
pub struct Score {
    /// The token that was given or chosen.
    pub actual: Logprob,
    /// The likeliest first. Of equals, the lower token comes first.
    pub top: Vec<Logprob>,
}

impl Score {
    pub(crate) fn new(logits: &[f32], token: u32, top_len: usize) -> Self {
        let highest = logits.iter().copied().fold(f32::MIN, f32::max);
        let log_sum = logits.iter().map(|logit| f64::from((logit - highest).exp())).sum::<f64>().ln();
        let mut top: Vec<u32> = Vec::with_capacity(top_len + 1);
        for (&logit, candidate) in logits.iter().zip(0..).take_while(|_| top_len > 0) {
            if top.len() < top_len || logit > logits[top[top_len - 1] as usize] {
                top.insert(top.partition_point(|&better| logits[better as usize] >= logit), candidate);
                top.truncate(top_len);
            }
        }
        let logprob = |token: u32| Logprob {
            token,
            logprob: (f64::from(logits[token as usize] - highest) - log_sum) as f32,
        };
        Self { actual: logprob(token), top: top.into_iter().map(logprob).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_are_the_logarithms_of_the_shares() {
        let logits = [1.0_f32, 4.0, 2.0, 4.0, 9.0].map(|share| share.ln() + 100.0);
        let Score { actual, top } = Score::new(&logits, 2, 3);
        let shares = [actual].into_iter().chain(top).map(|of| (of.token, (of.logprob.exp() * 20.0).round()));
        assert_eq!(Vec::from_iter(shares), [(2, 2.0), (4, 9.0), (1, 4.0), (3, 4.0)]);
        assert_eq!([0, 9].map(|len| Score::new(&logits, 0, len).top.len()), [0, 5]);
    }
}
