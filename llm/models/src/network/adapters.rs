//! What adapters add to a matmul's result: `(x · Aᵀ) · Bᵀ`.
//!
//! All of a model's adapters are one, whose rank is the sum of theirs. Each row of a batch has its own scale for each
//! adapter's part of that rank. A scale of 0 adds exactly nothing, so a row has the same bits in any company.

use kvern_graph::Tensor;
use kvern_quant::DType;

use super::Network;
use super::shapes::columns;
use crate::inputs::GraphInput;
use crate::lora::Matrix;

/// The ending of the name of some `A`s, one above the other. It starts with their matrices' names, with `+` between.
pub(crate) const LORA_A: &str = ".lora_a";
/// The same for one matrix's `B`s, side by side.
pub(crate) const LORA_B: &str = ".lora_b";
/// It halves what decoding reads of them, and rounds only the change.
pub(crate) const LORA_TYPE: DType = DType::F16;

impl<'g> Network<'g> {
    /// The results of multiplying `x` by these matrices, with what adapters add.
    pub fn adapted<const N: usize>(
        &self,
        names: [&str; N],
        x: Tensor<'g>,
        mut results: [Tensor<'g>; N],
    ) -> [Tensor<'g>; N] {
        let (names, shape) = (names.map(|name| self.name(name)), x.shape());
        if shape.len() != 2 || ![self.shared.tokens, self.shared.outputs].contains(&shape[0]) {
            return results;
        }
        for (name, result) in names.iter().zip(&mut results) {
            let matrix = Matrix { name: name.clone(), outputs: columns(*result), inputs: columns(x) };
            *result = self.trained_change(&matrix, x).map_or(*result, |change| *result + change);
            self.shared.declared.borrow_mut().adaptable.push(matrix);
        }

        let rank_of =
            |name: &String| self.shared.tensors.ranks(name).iter().map(|&(_, rank)| rank).sum::<usize>();
        let changed = Vec::from_iter(names.iter().filter(|name| rank_of(name) > 0).map(String::as_str));
        if changed.is_empty() {
            return results;
        }
        // A matmul pads its weight's rows to a panel, so thin ones are cheaper together.
        let a = self.g.weight(
            &(changed.join("+") + LORA_A),
            LORA_TYPE,
            [names.iter().map(rank_of).sum(), columns(x)],
        );
        let (low, mut start) = (x.linear(a) * self.rank_scales(&changed, x), 0);
        for (name, result) in names.iter().zip(&mut results).filter(|(name, _)| rank_of(name) > 0) {
            let b = self.g.weight(&format!("{name}{LORA_B}"), LORA_TYPE, [columns(*result), rank_of(name)]);
            let part = low.slice(1, start..start + rank_of(name));
            *result = (*result + part.linear(b)).named(format!("{name}_adapted"));
            start += rank_of(name);
        }
        results
    }

    /// For each row of `x`, a scale for each column of some matrices' joined `B`s. Most layers share theirs.
    fn rank_scales(&self, matrices: &[&str], x: Tensor<'g>) -> Tensor<'g> {
        let ranks = Vec::from_iter(matrices.iter().flat_map(|matrix| self.shared.tensors.ranks(matrix)));
        let rows = x.shape()[0];
        self.once(format!("scales of {ranks:?} for {rows:?}"), || {
            let mut scales = self.input(GraphInput::AdapterScales(self.shared.tensors.adapter_count()));
            if rows != self.shared.tokens {
                scales = scales.gather(self.input(GraphInput::OutputRows));
            }
            let parts =
                ranks.iter().map(|&&(index, rank)| scales.slice(1, index..index + 1).broadcast((rows, rank)));
            parts.reduce(|all, part| all.concat(part, 1)).expect("an adapter changes the matrix")
        })
    }
}
