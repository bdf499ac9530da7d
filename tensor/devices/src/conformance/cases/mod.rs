//! The list of checks. Sizes are awkward on purpose: they leave a remainder in every tile and block.

mod experts;
mod layers;
mod matmuls;
mod rows;
mod sequences;
mod training;

use kvern_graph::Tensor;
use kvern_quant::DType;

use super::Case;
use super::sample::{Draft, Sample};

/// Every check, in the order that reports list them.
pub fn cases() -> Vec<Case> {
    let mut list = List(Vec::new());
    list.movement();
    list.indexing();
    list.elementwise();
    list.reductions();
    list.composites();
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::I32) {
        list.weights(dtype);
    }
    list.layers();
    list.experts();
    list.matmul();
    list.spatial();
    list.attention();
    list.latent_attention();
    list.sparse_attention();
    list.recurrent();
    list.training();
    list.0
}

struct List(Vec<Case>);

impl List {
    fn add(&mut self, name: impl Into<String>, build: impl Fn(&Draft) -> Tensor<'_> + Send + Sync + 'static) {
        let build = Box::new(move || Sample::new(&build));
        self.0.push(Case { name: name.into(), build, expected: Default::default() });
    }

    /// Checks an op on the caller's input, on a strided view, and on a value whose memory it may take.
    fn rowwise(
        &mut self,
        name: &str,
        op: impl for<'g> Fn(&'g Draft, Tensor<'g>) -> Tensor<'g> + Copy + Send + Sync + 'static,
    ) {
        self.add(name, move |d| op(d, d.noise((d.count(97), 5, 70))));
        self.add(format!("{name}, strided"), move |d| {
            op(d, d.noise((d.count(3), 70, 5)).permute(&[0, 2, 1]))
        });
        self.add(format!("{name}, in place"), move |d| op(d, d.noise((d.count(97), 5, 70)).copy()));
    }
}
