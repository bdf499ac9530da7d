//! Ops that carry state from row to row, and keep it between runs in the slots of a variable.

use crate::builder::require;
use crate::{Dim, Op, Shape, Tensor};

/// The marks that stand in place of a slot of recurrent state.
///
/// A recurrent op takes an `I32` input `[rows, 2]`, which gives for each row the slot that its state comes
/// from and the slot that it is then saved to. A sequence is a row that loads, with those that continue it.
/// No slot is saved twice in a run, or saved by one sequence and loaded by another.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Slot;

impl Slot {
    /// As a source, the state that the row before left. As a target, no slot.
    pub const NONE: i32 = -1;
    /// As a source, a state of zeros.
    pub const EMPTY: i32 = -2;
}

impl Tensor<'_> {
    /// Convolves each channel of these rows `[rows, channel]` with its row of `weight` `[channel, taps]`,
    /// whose last tap meets the present row. The variable `history` `[slot, taps - 1, channel]` keeps earlier
    /// rows, oldest first, as `slots` says: see [`Slot`]. Returns the result and the next `history`.
    #[track_caller]
    pub fn causal_conv(self, weight: Self, history: Self, slots: Self) -> (Self, Self) {
        history.recur(Op::CausalConv, slots, &[self, weight], |state, rows| {
            let (x, w) = (self.shape(), weight.shape());
            let fits = state.len() == 3
                && x == (rows, state[2]).into()
                && w == (state[2], state[1].max() + 1).into();
            require!(fits, "{x} and the weight {w} do not fit the history {state} and {rows} rows of slots");
            Ok(x)
        })
    }

    /// The gated delta rule of these queries and `keys` `[rows, key head, key_dim]` and `values`
    /// `[rows, head, value_dim]`. Consecutive heads share a key head.
    ///
    /// With `gates` of `[log_decay, strength]`, each `[rows, head]`, a row multiplies its head's matrix `S` by
    /// `exp(log_decay)`, adds `strength · key ⊗ (value − Sᵀ key)`, and gives `Sᵀ query`. The variable `memory`
    /// `[slot, head, key_dim, value_dim]` keeps `S`, as `slots` says: see [`Slot`]. Returns the result and the
    /// next `memory`.
    #[track_caller]
    pub fn delta_rule(
        self,
        keys: Self,
        values: Self,
        gates: [Self; 2],
        memory: Self,
        slots: Self,
    ) -> (Self, Self) {
        memory.recur_by_head(Op::DeltaRule, slots, [self, keys, values], gates)
    }

    /// As [`delta_rule`](Self::delta_rule), but a row adds just `strength · key ⊗ value`. That is Mamba-2's
    /// recurrence, with `C`, `B` and `x` as the queries, keys and values, and the step `Δ` as the strength.
    #[doc(hidden)]
    #[track_caller]
    pub fn selective_scan(
        self,
        keys: Self,
        values: Self,
        gates: [Self; 2],
        memory: Self,
        slots: Self,
    ) -> (Self, Self) {
        memory.recur_by_head(Op::SelectiveScan, slots, [self, keys, values], gates)
    }

    /// Adds a recurrent op on this state, which has a matrix for each head.
    #[track_caller]
    fn recur_by_head(
        self,
        op: Op,
        slots: Self,
        [queries, keys, values]: [Self; 3],
        gates: [Self; 2],
    ) -> (Self, Self) {
        self.recur(op, slots, &[queries, keys, values, gates[0], gates[1]], |state, rows| {
            let (q, k, v) = (queries.shape(), keys.shape(), values.shape());
            let fits = state.len() == 4 && v == (rows, state[1], state[3]).into();
            require!(fits, "values {v} do not fit the memory {state} and {rows} rows of slots");
            let grouped = state[1].max().is_multiple_of(queries.len_of(1)?);
            let fits = grouped && q == k && q == (rows, q[1], state[2]).into();
            require!(fits, "queries {q} and keys {k} do not fit values {v} and the memory {state}");
            for gate in gates.map(Tensor::shape) {
                require!(gate == v.ending(1, &[]), "the gate {gate} does not fit values {v}");
            }
            Ok(v)
        })
    }

    /// Adds a recurrent op on this state. `result` checks the operands, given its shape and the rows.
    #[track_caller]
    fn recur(
        self,
        op: Op,
        slots: Self,
        operands: &[Self],
        result: impl FnOnce(&Shape, Dim) -> Result<Shape, String>,
    ) -> (Self, Self) {
        let outputs = self.builder.attempt_all(op.name(), 2, || {
            let moves = slots.given_index_shape()?;
            require!(moves == (moves[0], 2).into(), "the slots {moves} are not [rows, 2]");
            let shape = result(&self.dense_state_shape()?, moves[0])?;
            let operands: Vec<_> = [slots].into_iter().chain(operands.iter().map(|x| x.dense())).collect();
            self.builder.update(op, &[self], &operands, Some(shape))
        });
        (outputs[1], outputs[0])
    }
}
