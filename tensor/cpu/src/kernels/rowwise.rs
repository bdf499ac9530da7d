//! What each op that needs a whole row does to one.

use kvern_graph::{Pairing, Reduce};

use super::elementwise::update;
use crate::simd::{Isa, math, vectorised};

pub fn reduce<I: Isa>(isa: I, kind: Reduce, row: &[f32]) -> f32 {
    vectorised!(isa, {
        match kind {
            Reduce::Sum => math::sum(row),
            Reduce::Mean => math::sum(row) / row.len() as f32,
            Reduce::Max => math::reduce(row, f32::NEG_INFINITY, |x| x, math::larger),
            Reduce::Min => math::reduce(row, f32::INFINITY, |x| x, math::smaller),
        }
    })
}

/// `order` is working memory as long as the row.
pub fn top_k(row: &[f32], order: &mut [i32], best: &mut [i32]) {
    let ranking = |&first: &i32, &second: &i32| {
        let (a, b) = (row[first as usize], row[second as usize]);
        b.partial_cmp(&a).unwrap_or(b.is_nan().cmp(&a.is_nan())).then(first.cmp(&second))
    };
    order.iter_mut().zip(0..).for_each(|(entry, position)| *entry = position);
    order.select_nth_unstable_by(best.len() - 1, ranking);
    best.copy_from_slice(&order[..best.len()]);
    best.sort_unstable_by(ranking);
}

pub fn rms_norm<I: Isa>(isa: I, epsilon: f32, x: &mut [f32], weight: &[f32]) {
    vectorised!(isa, {
        let scale = inverse_rms(x, epsilon);
        update!(|x, weight| x * scale * weight);
    });
}

pub fn layer_norm<I: Isa>(isa: I, epsilon: f32, x: &mut [f32], [weight, bias]: [&[f32]; 2]) {
    vectorised!(isa, {
        let mean = math::sum(x) / x.len() as f32;
        update!(|x| x - mean);
        let scale = inverse_rms(x, epsilon);
        update!(|x, weight, bias| x * scale * weight + bias);
    });
}

#[inline(always)]
fn inverse_rms(x: &[f32], epsilon: f32) -> f32 {
    (math::sum_of_squares(x) / x.len() as f32 + epsilon).sqrt().recip()
}

pub fn softmax<I: Isa>(isa: I, x: &mut [f32]) {
    let [_, sum] = exponentiate(isa, x);
    vectorised!(isa, update!(|x| x / sum));
}

pub fn cross_entropy<I: Isa>(isa: I, logits: &mut [f32], label: usize) -> f32 {
    let chosen = logits[label];
    let [peak, sum] = exponentiate(isa, logits);
    sum.ln() + (peak - chosen)
}

/// Turns scores into weights relative to the largest, and returns that and the sum of the weights.
pub fn exponentiate<I: Isa>(isa: I, scores: &mut [f32]) -> [f32; 2] {
    vectorised!(isa, {
        let peak = math::max(scores);
        update!(|scores| math::exp_of_negative::<I>(scores - peak));
        [peak, math::sum(scores)]
    })
}

pub fn rope<I: Isa>(isa: I, pairing: Pairing, x: &mut [f32], [cosines, sines]: [&[f32]; 2]) {
    let turn = |a: f32, b: f32, (cos, sin): (&f32, &f32)| (a * cos - b * sin, a * sin + b * cos);
    vectorised!(isa, {
        let angles = cosines.iter().zip(sines);
        match pairing {
            Pairing::Adjacent => {
                for ([a, b], angle) in x.as_chunks_mut().0.iter_mut().zip(angles) {
                    (*a, *b) = turn(*a, *b, angle);
                }
            }
            Pairing::Halves => {
                let (firsts, seconds) = x.split_at_mut(cosines.len());
                for ((a, b), angle) in firsts.iter_mut().zip(seconds).zip(angles) {
                    (*a, *b) = turn(*a, *b, angle);
                }
            }
            _ => unreachable!("{pairing:?} has no kernel"),
        }
    });
}
