//! The ops that only gradients and optimizers use.

use kvern_graph::{AdamW, Optimizer, Sliding};
use kvern_quant::DType;

use super::List;

impl List {
    pub fn training(&mut self) {
        self.add("spread", |d| {
            let x = d.noise([7, 5, 30]);
            let picked = x.take(d.noise([7, 5, 41]).abs().cast(DType::I32));
            (picked * d.noise(picked.shape())).sum_all().gradients(&[x])[0]
        });
        self.add("unpool", |d| {
            let x = d.noise([2, 3, 19, 23]).floor();
            let pooled = x.max_pool([3, 4], Sliding::new().stride([2, 3]).padding([1, 2]));
            (pooled * d.noise(pooled.shape())).sum_all().gradients(&[x])[0]
        });
        self.add("assign", |d| {
            let state = d.parameter(&[131, 131]);
            state.assign(state.transpose()) + 1.0
        });
        self.add("adamw", |d| {
            let parameter = d.parameter(&[131, 257]);
            let optimizer = AdamW::new().epsilon(0.5).weight_decay(0.3);
            optimizer.apply(&[(parameter, d.noise([131, 257]))], 0.7)[0]
        });
    }
}
