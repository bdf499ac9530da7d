//! Ops on pages and on recurrent state.

use kvern_graph::{Slot, Tensor};
use kvern_quant::DType::{BF16, F16, F32, Q4_0, Q8_0};

use super::{Draft, List};
use crate::conformance::attention::Attention;

const ROWS: usize = 10;
const SLOTS: usize = 6;

const PROMPT: Attention = Attention {
    heads: 6,
    kv_heads: 2,
    key_dim: 64,
    value_dim: 64,
    page_len: 32,
    window: usize::MAX,
    causal: true,
    capped: false,
    latent: false,
    sparse: None,
    sequences: &[(0, 70)],
};

impl List {
    pub fn attention(&mut self) {
        let shapes = [
            ("a prompt", PROMPT),
            ("decoding", Attention { heads: 8, sequences: &[(600, 1)], ..PROMPT }),
            (
                "a ragged batch",
                Attention { heads: 2, sequences: &[(255, 1), (0, 1), (240, 45), (31, 2)], ..PROMPT },
            ),
            ("a soft cap and sinks", Attention { capped: true, sequences: &[(0, 3), (250, 9)], ..PROMPT }),
            ("a window", Attention { window: 37, sequences: &[(270, 40), (520, 1)], ..PROMPT }),
            (
                "decoding in a window",
                Attention {
                    heads: 2,
                    kv_heads: 1,
                    window: 530,
                    capped: true,
                    sequences: &[(800, 1)],
                    ..PROMPT
                },
            ),
            ("later rows", Attention { causal: false, sequences: &[(0, 41), (0, 5)], ..PROMPT }),
            (
                "long heads",
                Attention {
                    kv_heads: 1,
                    key_dim: 512,
                    value_dim: 256,
                    page_len: 64,
                    sequences: &[(67, 3)],
                    ..PROMPT
                },
            ),
        ];
        for (name, shape) in shapes {
            for dtype in [F16, F32, Q8_0, Q4_0] {
                self.add(format!("paged_attention {dtype}, {name}"), move |d| shape.build(d, [dtype; 2]));
            }
        }
        for &(name, shape) in &shapes[..2] {
            self.add(format!("paged_attention BF16, {name}"), move |d| shape.build(d, [BF16; 2]));
        }
        for (name, heads, dim) in [("many heads", 20, 128), ("wide heads", 2, 256), ("uneven heads", 3, 80)] {
            for (part, sequences) in [("decoding", &[(300, 1), (20, 2)][..]), ("a prompt", &[(90, 19)])] {
                let shape = Attention { heads: 2 * heads, key_dim: dim, value_dim: dim, sequences, ..PROMPT };
                self.add(format!("paged_attention F16, {name}, {part}"), move |d| shape.build(d, [F16; 2]));
            }
        }
        let odd = Attention {
            heads: 7,
            kv_heads: 1,
            key_dim: 21,
            value_dim: 40,
            page_len: 96,
            sequences: &[(250, 13)],
            ..PROMPT
        };
        for (types, shape) in [
            ([F16, F32], odd),
            ([F32, F16], odd),
            ([BF16, BF16], odd),
            ([BF16, F16], Attention { key_dim: 24, sequences: &[(250, 1), (3, 2)], ..odd }),
            ([F16, BF16], Attention { key_dim: 24, ..odd }),
            ([Q8_0, F16], Attention { key_dim: 96, ..odd }),
            ([F16, Q4_0], Attention { value_dim: 96, ..odd }),
        ] {
            self.add(format!("paged_attention {} and {}, odd heads", types[0], types[1]), move |d| {
                shape.build(d, types)
            });
        }
    }

    pub fn latent_attention(&mut self) {
        let wide = Attention { heads: 3, kv_heads: 1, key_dim: 576, value_dim: 512, latent: true, ..PROMPT };
        let narrow =
            Attention { key_dim: 96, value_dim: 64, window: 45, sequences: &[(250, 9), (3, 1)], ..wide };
        for (name, dtype, shape) in [
            ("a prompt", F16, Attention { sequences: &[(20, 19)], ..wide }),
            ("decoding", F16, Attention { heads: 10, sequences: &[(270, 1)], ..wide }),
            ("odd heads", F32, Attention { key_dim: 45, value_dim: 37, page_len: 64, ..narrow }),
            ("a window", Q8_0, narrow),
            ("a window", Q4_0, narrow),
        ] {
            self.add(format!("latent_attention {dtype}, {name}"), move |d| shape.build(d, [dtype; 2]));
        }
    }

    pub fn sparse_attention(&mut self) {
        let small = Attention { heads: 2, kv_heads: 1, key_dim: 32, value_dim: 32, ..PROMPT };
        let ragged = Attention { sparse: Some((4, 6)), sequences: &[(22, 12), (300, 5), (0, 2)], ..small };
        for (name, dtype, shape) in [
            ("", F16, ragged),
            (", decoding", F32, Attention { sparse: Some((4, 2)), sequences: &[(799, 1)], ..small }),
            (", a window", Q8_0, Attention { sparse: Some((3, 14)), window: 50, ..ragged }),
        ] {
            self.add(format!("sparse_attention {dtype}{name}"), move |d| shape.build(d, [dtype; 2]));
        }
    }

    pub fn recurrent(&mut self) {
        self.add("causal_conv", |d| {
            let (slots, history) = (moves(d), d.parameter(&[SLOTS, 3, 601]));
            with_state(d.noise((slots.shape()[0], 601)).causal_conv(d.noise([601, 4]), history, slots))
        });
        for (sizes, depth, width) in [("", 21, 37), (", whole vectors", 21, 64), (", whole keys", 64, 48)] {
            self.add(format!("delta_rule{sizes}"), move |d| by_head(d, depth, width, Tensor::delta_rule));
            self.add(format!("selective_scan{sizes}"), move |d| {
                by_head(d, depth, width, Tensor::selective_scan)
            });
        }
    }
}

/// A recurrence whose state is a matrix of `[depth, width]` for each head.
fn by_head<'g>(
    d: &'g Draft,
    depth: usize,
    width: usize,
    op: impl Fn(
        Tensor<'g>,
        Tensor<'g>,
        Tensor<'g>,
        [Tensor<'g>; 2],
        Tensor<'g>,
        Tensor<'g>,
    ) -> (Tensor<'g>, Tensor<'g>),
) -> Tensor<'g> {
    let (slots, memory) = (moves(d), d.parameter(&[SLOTS, 6, depth, width]));
    let rows = slots.shape()[0];
    let [queries, keys] = [(); 2].map(|()| d.noise((rows, 2, depth)) * 0.1);
    let gates = [-d.noise((rows, 6)).abs() * 0.2, d.noise((rows, 6)).sigmoid()];
    with_state(op(queries, keys, d.noise((rows, 6, width)), gates, memory, slots))
}

/// Sequences that resume a slot, start afresh, fork and stay in one slot, with a checkpoint on the way.
fn moves(d: &Draft) -> Tensor<'_> {
    const NONE: i32 = Slot::NONE;
    let moves: [[i32; 2]; ROWS] = [
        [2, NONE],
        [NONE, 0],
        [NONE, NONE],
        [NONE, NONE],
        [NONE, 2],
        [Slot::EMPTY, NONE],
        [NONE, 4],
        [1, 3],
        [1, NONE],
        [5, 5],
    ];
    d.indices((d.count(ROWS), 2), moves.concat())
}

/// Every result, followed by all of the state.
fn with_state<'g>((result, state): (Tensor<'g>, Tensor<'g>)) -> Tensor<'g> {
    let [result_len, state_len] = [result, state].map(|tensor| tensor.shape().strides()[0]);
    let rows = result.reshape((result.shape()[0], result_len));
    let slots = state.reshape([1, state.shape()[0].max() * state_len]);
    rows.concat(slots.broadcast((rows.shape()[0], slots.shape()[1])), 1)
}
