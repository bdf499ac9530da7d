//! Ops that keep the state of sequences from run to run. They have no gradients.

use std::mem::MaybeUninit;

use kvern::{PageMap, Scoring, Slot};

use super::draft::{make, make_pair};
use super::{kvern_graph, kvern_tensor};

/// As the slot that a row loads, the state that the row before left. As the one that it saves to, no slot.
pub const KVERN_SLOT_NONE: i32 = -1;
/// As the slot that a row loads, a state of zeros.
pub const KVERN_SLOT_EMPTY: i32 = -2;

const _: () = assert!(KVERN_SLOT_NONE == Slot::NONE && KVERN_SLOT_EMPTY == Slot::EMPTY);

/// The next version of `pages`, with `rows` [n, head, head_dim] stored at `slots`, a KVERN_I32 input [n].
/// A slot is `page * page_len + slot_in_page`. `pages` can no longer be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_write_rows(
    graph: *mut kvern_graph,
    pages: kvern_tensor,
    rows: kvern_tensor,
    slots: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(pages)?.write_rows(g.tensor(rows)?, g.tensor(slots)?))) }
}

/// Softmax attention of `queries` [rows, head, head_dim] over the slots of the pages `keys` and `values` that
/// each row can see. Consecutive query heads share a key and value head. It has no gradient.
///
/// `spans` [rows, 3] gives each row a row of `page_table` [sequences, pages], its first visible position and one
/// past its last. Position `p` is slot `p % page_len` of entry `p / page_len`. Both are KVERN_I32 inputs.
///
/// A score is a dot product times `scale`, which becomes `soft_cap * tanh(score / soft_cap)` unless that is 0.
/// Unless it is 0, the vector `sinks` gives each query head one more score, whose value is all zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_paged_attention(
    graph: *mut kvern_graph,
    queries: kvern_tensor,
    keys: kvern_tensor,
    values: kvern_tensor,
    spans: kvern_tensor,
    page_table: kvern_tensor,
    scale: f32,
    soft_cap: f32,
    sinks: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe {
        make(graph, |g| {
            let map = PageMap { spans: g.tensor(spans)?, page_table: g.tensor(page_table)? };
            let scoring = Scoring::new(scale);
            let scoring = if soft_cap == 0.0 { scoring } else { scoring.soft_cap(soft_cap) };
            let scoring = g.optional(sinks)?.map_or(scoring, |sinks| scoring.sinks(sinks));
            Ok(g.tensor(queries)?.paged_attention(g.tensor(keys)?, g.tensor(values)?, map, scoring))
        })
    }
}

/// Convolves each channel of `x` [rows, channel] with its row of `weight` [channel, taps], whose last tap meets
/// the present row. It has no gradient.
///
/// The variable `history` [slot, taps - 1, channel] keeps earlier rows, oldest first, and `next` receives its
/// next version. `slots`, a KVERN_I32 input [rows, 2], gives each row the slot that its state comes from and the
/// slot that it is then saved to. A sequence is a row that loads, with those that continue it by KVERN_SLOT_NONE.
/// No slot is saved twice in a run, or saved by one sequence and loaded by another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_causal_conv(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    weight: kvern_tensor,
    history: kvern_tensor,
    slots: kvern_tensor,
    next: Option<&mut MaybeUninit<kvern_tensor>>,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe {
        make_pair(graph, next, "next", |g| {
            Ok(g.tensor(x)?.causal_conv(g.tensor(weight)?, g.tensor(history)?, g.tensor(slots)?))
        })
    }
}

/// The gated delta rule of `queries` and `keys` [rows, key head, key_dim] and `values` [rows, head, value_dim].
/// Consecutive heads share a key head. It has no gradient.
///
/// With `log_decays` and `strengths` [rows, head], a row multiplies its head's matrix S by `exp(log_decay)`, adds
/// the outer product of `strength * key` and `value - key S`, and gives `query S`. The variable `memory`
/// [slot, head, key_dim, value_dim] keeps S. `slots` and `next` are as for kvern_causal_conv.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_delta_rule(
    graph: *mut kvern_graph,
    queries: kvern_tensor,
    keys: kvern_tensor,
    values: kvern_tensor,
    log_decays: kvern_tensor,
    strengths: kvern_tensor,
    memory: kvern_tensor,
    slots: kvern_tensor,
    next: Option<&mut MaybeUninit<kvern_tensor>>,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe {
        make_pair(graph, next, "next", |g| {
            let (gates, memory) = ([g.tensor(log_decays)?, g.tensor(strengths)?], g.tensor(memory)?);
            Ok(g.tensor(queries)?.delta_rule(
                g.tensor(keys)?,
                g.tensor(values)?,
                gates,
                memory,
                g.tensor(slots)?,
            ))
        })
    }
}
