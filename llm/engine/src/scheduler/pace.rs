//! How many tokens of prompts a step may take, so that it keeps nobody waiting long.

use std::time::Duration;

use crate::PAGE_LEN;

/// The pause that prompts may put between the tokens of other answers.
const BESIDE_STREAMS: Duration = Duration::from_millis(250);
/// How long a new job or a cancellation may wait for a step of prompts alone.
const ALONE: Duration = Duration::from_millis(500);

/// The speed of the latest step that had enough tokens to show it.
#[derive(Default)]
pub(super) struct Pace {
    tokens_a_second: f64,
}

impl Pace {
    pub fn prompt_tokens(&self, beside_streams: bool) -> usize {
        let time = if beside_streams { BESIDE_STREAMS } else { ALONE };
        let tokens = (self.tokens_a_second * time.as_secs_f64()) as usize;
        // Fewer tokens than a page would spend the step on reading weights.
        (tokens / PAGE_LEN).max(1) * PAGE_LEN
    }

    pub fn record(&mut self, tokens: usize, time: Duration) {
        if tokens >= PAGE_LEN {
            self.tokens_a_second = tokens as f64 / time.as_secs_f64();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_as_many_pages_as_fit_its_time() {
        let mut pace = Pace::default();
        assert_eq!(pace.prompt_tokens(false), 32);
        pace.record(600, Duration::from_secs(2));
        pace.record(1, Duration::from_secs(1));
        assert_eq!([true, false].map(|streams| pace.prompt_tokens(streams)), [64, 128]);
    }
}
