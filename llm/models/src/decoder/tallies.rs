//! The outputs that [`Readout::Imatrix`](super::Readout::Imatrix) adds. Other graphs get none of these nodes.

use kvern_graph::Tensor;

use super::scope::{Scope, columns};

impl<'g> Scope<'g> {
    /// Imatrix the rows that a weight is multiplied by.
    pub(super) fn tally(&self, name: &str, x: Tensor<'g>) {
        if self.tallies {
            let sums = (1..x.shape().len()).fold(x * x, |sums, axis| sums.sum(axis - 1));
            self.g.output(&self.name(&format!("{name}.weight.in_sum2")), sums);
        }
    }

    /// Imatrix the rows that `picks` gives to each of `count` experts.
    pub(super) fn tally_experts(&self, name: &str, x: Tensor<'g>, picks: Tensor<'g>, count: usize) {
        if !self.tallies {
            return;
        }
        for (kind, rows) in [("in_sum2", x * x), ("counts", self.g.constant(&[1.0]))] {
            let (picked, width) = (picks.shape(), columns(rows));
            let zeros = self.g.constant(&[0.0]).broadcast([count, width]);
            let sums = zeros.scatter_add(picks, rows.broadcast((picked[0], picked[1], width)));
            self.g.output(&self.name(&format!("{name}.weight.{kind}")), sums);
        }
    }
}
