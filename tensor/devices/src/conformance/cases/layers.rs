//! The patterns of a transformer's layer, which back ends fuse.

use kvern_graph::{Activation, Pairing, Rotation, Tensor};
use kvern_quant::DType;

use super::{Draft, List};

/// Long enough for a matmul's columns to be shared out among a GPU's warps and blocks.
const LONG: usize = 5376;

impl List {
    pub fn layers(&mut self) {
        for dtype in [DType::Q4_K, DType::Q8_0, DType::F16] {
            for tokens in [1, 7, 40, 130] {
                self.add(format!("linear {dtype}, {tokens} rows, normed"), move |d| {
                    let x = normed(d, tokens);
                    let [q, k] = [(DType::Q6_K, 20), (dtype, 35)]
                        .map(|(dtype, rows)| x.linear(d.weight(dtype, &[rows, 512])));
                    q.concat(k, 1)
                });
                self.add(format!("linear {dtype}, {tokens} rows, long and added"), move |d| {
                    let rows = d.count(tokens);
                    let residual = d.noise((rows, 19));
                    residual + d.roundable(rows, LONG).linear(d.weight(dtype, &[19, LONG]))
                });
            }
        }
        for tokens in [3, 70] {
            self.add(format!("linear, {tokens} rows, normed and gated"), move |d| {
                let x = normed(d, tokens);
                let [gate, up] = [(); 2].map(|()| x.linear(d.weight(DType::Q4_0, &[150, 512])));
                gate.glu(up, Activation::GeluTanh)
            });
            self.add(format!("linear, {tokens} rows, biased"), move |d| {
                d.roundable(d.count(tokens), 256).linear(d.weight(DType::Q5_K, &[600, 256])) + d.noise([600])
            });
            // Half precision has neither of these.
            for (name, factor) in [("huge", 2_f32.powi(40)), ("tiny", 2_f32.powi(-40))] {
                self.add(format!("linear, {tokens} {name} rows"), move |d| {
                    (d.roundable(d.count(tokens), 256) * factor).linear(d.weight(DType::Q4_K, &[21, 256]))
                });
            }
        }
        self.add("rope, in a run of small ops", |d| {
            let tokens = d.count(5);
            let rotation = Rotation::new(d.indices([tokens], d.shuffled(5)), d.noise([32]));
            let heads = (d.noise((tokens, 704)) + d.noise([704])).reshape((tokens, 11, 64));
            (heads.rope(rotation, Pairing::Halves) * 0.5).rope(rotation, Pairing::Adjacent).tanh()
        });
        self.add("rms_norm and layer_norm, wide and added", |d| {
            let x = d.noise((d.count(3), 1500));
            let stream = x + (x + 1.0).rms_norm(d.noise([1500]), 0.5);
            stream.layer_norm(d.noise([1500]), d.noise([1500]), 0.5)
        });
    }
}

/// Gains of ±1 leave the rows as easy to round as they were.
fn normed(d: &Draft, tokens: usize) -> Tensor<'_> {
    let gains: Vec<f32> = (0..512).map(|_| d.random().signum()).collect();
    let gains = d.stored(DType::F32, &[512], DType::F32.encode_to_vec(&gains));
    d.roundable(d.count(tokens), 512).rms_norm(gains, 0.5)
}
