//! The patterns of a mixture of experts, which back ends fuse.

use kvern_graph::{Activation, Count, Tensor};
use kvern_quant::DType;

use super::{Draft, List};

const EXPERTS: usize = 5;
const PICKS: usize = 3;
const WIDTH: usize = 768;

impl List {
    pub fn experts(&mut self) {
        for (dtype, tokens) in [(DType::Q4_K, 1), (DType::Q4_K, 29), (DType::F16, 29)] {
            self.add(format!("expert_linear {dtype}, {tokens} rows, gated"), move |d| {
                let (x, picks) = routed(d, d.count(tokens), tokens);
                let [gate, up] =
                    [(); 2].map(|()| x.expert_linear(d.weight(dtype, &[EXPERTS, 45, WIDTH]), picks));
                gate.glu(up, Activation::Silu)
            });
            self.add(format!("expert_linear {dtype}, {tokens} rows, gated halves"), move |d| {
                let (x, picks) = routed(d, d.count(tokens), tokens);
                glu_of_halves(x.expert_linear(d.weight(dtype, &[EXPERTS, 128, WIDTH]), picks), 2)
            });
        }
        for rows in [128, 90] {
            self.add(format!("linear, {rows} columns, gated halves"), move |d| {
                glu_of_halves(d.roundable(d.count(7), WIDTH).linear(d.weight(DType::Q8_0, &[rows, WIDTH])), 1)
            });
        }
        self.add("expert_linear, one expert for many rows", |d| {
            let rows = d.count(263);
            let picks = d.indices((rows, 2), [0, 1].repeat(263)).slice(1, 1..2);
            d.roundable(rows, WIDTH).unsqueeze(1).expert_linear(d.weight(DType::Q4_0, &[2, 7, WIDTH]), picks)
        });
        self.add("sum, weighted", |d| {
            let rows = d.count(97);
            (d.noise((rows, PICKS, 70)) * d.noise((rows, 2 * PICKS)).slice(1, 1..1 + PICKS).unsqueeze(2))
                .sum(1)
        });
    }
}

/// Rows that all their experts share, and those experts, of which the first has no row.
fn routed(d: &Draft, rows: Count, tokens: usize) -> (Tensor<'_>, Tensor<'_>) {
    let picks = d.shuffled(PICKS * tokens).iter().map(|pick| 1 + pick % 7 % 4).collect();
    (d.roundable(rows, WIDTH).unsqueeze(1), d.indices((rows, PICKS), picks))
}

fn glu_of_halves(both: Tensor<'_>, axis: usize) -> Tensor<'_> {
    let half = both.shape()[axis].max() / 2;
    both.slice(axis, 0..half).glu(both.slice(axis, half..2 * half), Activation::Silu)
}
