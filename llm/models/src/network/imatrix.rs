//! The statistics that [`Readout::Imatrix`] adds to the outputs. Other graphs get none of these nodes.

use kvern_graph::Tensor;

use super::Network;
use super::shapes::columns;
use crate::limits::Readout;

impl<'g> Network<'g> {
    /// Sums the squares of the rows that a weight is multiplied by.
    pub fn record_inputs(&self, name: &str, x: Tensor<'g>) {
        if self.limits.readout == Readout::Imatrix {
            let sums = (0..x.shape().len() - 1).fold(x * x, |sums, axis| sums.sum(axis));
            self.g.output(&self.name(&format!("{name}.weight.in_sum2")), sums);
        }
    }

    /// The same for the rows that `picks` gives to each of `count` experts, which are also counted.
    pub fn record_expert_inputs(&self, name: &str, x: Tensor<'g>, picks: Tensor<'g>, count: usize) {
        if self.limits.readout != Readout::Imatrix {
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
