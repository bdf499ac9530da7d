//! Drafts from the text itself: what followed the latest tokens when they last appeared.

use super::DraftBudget;
use super::odds::{GRADES, Odds};

/// The shortest match of each grade.
const LENGTHS: [usize; GRADES] = [1, 2, 3, 4, 6, 10];
/// How often a match of each grade goes on, until the text shows otherwise.
pub(super) const PRIORS: [f32; GRADES] = [0.1, 0.2, 0.4, 0.6, 0.75, 0.9];

/// Appends to `tokens` for as long as the chance of being right repays the check, if it starts above a `rival`'s.
pub(super) fn draft(odds: &mut Odds, tokens: &mut Vec<u32>, budget: DraftBudget, rival: f32) {
    odds.settle(tokens);
    let Some((len, next)) = longest_match(tokens) else { return };
    // A match that runs into the draft repeats it, as a loop in the text would.
    for step in 0..budget.tokens {
        let (token, grade) = (tokens[next + step], LENGTHS.partition_point(|&least| least <= len + step) - 1);
        let least = if step == 0 { budget.price().max(rival) } else { budget.price() };
        if odds.guess(token, grade) < least {
            break;
        }
        tokens.push(token);
    }
}

/// The length of the longest earlier run that equals the end of `tokens`, and the position after it. The latest wins.
///
/// A scan costs little beside attention over the same tokens, and leaves no index to keep in step with them.
fn longest_match(tokens: &[u32]) -> Option<(usize, usize)> {
    let (&last, earlier) = tokens.split_last()?;
    let mut best = (0, 0);
    for (at, _) in earlier.iter().enumerate().rev().filter(|&(_, &token)| token == last) {
        let pairs = tokens[..=at].iter().rev().zip(tokens.iter().rev()).take(LENGTHS[GRADES - 1]);
        best = best.max((pairs.take_while(|(then, now)| then == now).count(), at + 1));
        if best.0 == LENGTHS[GRADES - 1] {
            break;
        }
    }
    (best.0 > 0).then_some(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drafted(odds: &mut Odds, tokens: &[u32], beside: usize) -> Vec<u32> {
        let mut all = tokens.to_vec();
        draft(odds, &mut all, DraftBudget { tokens: 4, beside }, 0.0);
        all.split_off(tokens.len())
    }

    #[test]
    fn the_longest_match_wins_and_then_the_latest() {
        assert_eq!(longest_match(&[1, 2, 7, 2, 8, 1, 2]), Some((2, 2)));
        assert_eq!(longest_match(&[2, 7, 2, 8, 2]), Some((1, 3)));
        assert_eq!([longest_match(&[1, 2, 3]), longest_match(&[])], [None; 2]);
    }

    #[test]
    fn a_loop_is_drafted_beyond_the_end_of_the_text_unless_the_step_is_crowded() {
        let text = [1, 2].repeat(8);
        assert_eq!(drafted(&mut Odds::new(PRIORS), &text, 1), [1, 2, 1, 2]);
        assert_eq!(drafted(&mut Odds::new(PRIORS), &text, 64), [0; 0]);
    }

    #[test]
    fn only_a_long_match_takes_the_turn_of_a_better_source() {
        let drafted = |matched: u32, rival: f32| {
            let mut tokens = Vec::from_iter((0..20).chain(0..matched));
            draft(&mut Odds::new(PRIORS), &mut tokens, DraftBudget { tokens: 1, beside: 1 }, rival);
            tokens.len() > 20 + matched as usize
        };
        assert_eq!([drafted(4, 0.0), drafted(4, 0.7), drafted(10, 0.7)], [true, false, true]);
    }

    #[test]
    fn drafts_stop_while_they_are_wrong_and_resume_when_they_are_right() {
        let (mut odds, mut text, mut lens) = (Odds::new(PRIORS), vec![], vec![]);
        for round in 0..30 {
            text.extend(100..112);
            lens.push(drafted(&mut odds, &text, 1).len());
            text.push(round.min(15));
        }
        assert_eq!([lens[1], lens[15], lens[29]], [4, 0, 4], "{lens:?}");
    }
}
