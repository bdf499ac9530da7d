//! Matmuls, and the convolutions built on them.

use kvern_graph::{Activation, Sliding, Tensor};
use kvern_quant::DType;

use super::{Draft, List};

impl List {
    pub fn weights(&mut self, dtype: DType) {
        let width = if dtype.is_quantised() { 1024 + dtype.block_len() } else { 613 };
        self.add(format!("copy {dtype}"), move |d| d.weight(dtype, &[3, width]).copy());
        self.add(format!("gather {dtype}"), move |d| {
            d.weight(dtype, &[9, width]).gather(d.indices([3], vec![8, 0, 5]))
        });
        self.add(format!("gather {dtype}, packed"), move |d| {
            let (weight, rows) = (d.weight(dtype, &[37, width]), d.count(37));
            weight
                .gather(d.indices([rows], d.shuffled(37)))
                .concat(d.roundable(rows, width).linear(weight) * 0.0, 1)
        });
        for (tokens, rows) in [(1, 77), (3, 16), (11, 33), (27, 77), (263, 5)] {
            self.add(format!("linear {dtype}, {tokens}×{width}×{rows}"), move |d| {
                d.roundable(d.count(tokens), width).linear(d.weight(dtype, &[rows, width]))
            });
        }
        for tokens in [1, 7, 27].into_iter().filter(|_| dtype.is_quantised()) {
            self.add(format!("linear {dtype}, outliers in {tokens} rows"), move |d| {
                d.with_outliers(d.count(tokens), width).linear(d.weight(dtype, &[21, width]))
            });
        }
        for tokens in [2, 26] {
            self.add(format!("linear {dtype}, {tokens} rows at the extremes"), move |d| {
                extreme_matmul(d, dtype, tokens)
            });
            self.add(format!("linear {dtype}, {tokens} rows, shared"), move |d| {
                let x = d.roundable(d.count(tokens), 256);
                let [q, k, v] = [(dtype, 40), (dtype, 7), (DType::Q6_K, 7)]
                    .map(|(dtype, rows)| x.linear(d.weight(dtype, &[rows, 256])));
                q.concat(k, 1).concat(v, 1)
            });
            self.add(format!("linear {dtype}, {tokens} rows, gated"), move |d| {
                let x = d.roundable(d.count(tokens), 256);
                let [gate, up] = [(); 2].map(|()| x.linear(d.weight(dtype, &[45, 256])));
                gate.glu(up, Activation::Silu)
            });
        }
        for (tokens, inputs) in [(1, 1), (29, 2)] {
            self.add(format!("expert_linear {dtype}, {tokens} rows"), move |d| {
                let (rows, picks) =
                    (d.count(tokens), d.shuffled(2 * tokens).iter().map(|pick| pick % 7 % 4).collect());
                let x = d.roundable(rows, inputs * 256).reshape((rows, inputs, 256));
                x.expert_linear(d.weight(dtype, &[5, 45, 256]), d.indices((rows, 2), picks))
            });
        }
    }

    pub fn matmul(&mut self) {
        for [m, k, n] in [[1, 1, 1], [1, 300, 70], [67, 531, 301], [601, 9, 37]] {
            for (name, turned) in [("", [false; 2]), (", transposed", [true; 2])] {
                self.add(format!("matmul, {m}×{k}×{n}{name}"), move |d| {
                    let matrix = |rows: usize, columns: usize, turned: bool| {
                        if turned { d.noise([columns, rows]).transpose() } else { d.noise([rows, columns]) }
                    };
                    matrix(m, k, turned[0]).matmul(matrix(k, n, turned[1]))
                });
            }
        }
        self.add("matmul, broadcast", |d| d.noise((d.count(3), 1, 19, 33)).matmul(d.noise([5, 33, 41])));
        self.add("matmul, strided", |d| {
            let every_other = |shape: [usize; 3]| d.noise(shape).slice(2, 1..2).squeeze(2);
            every_other([13, 21, 2]).matmul(every_other([21, 35, 2]))
        });
        for (name, terms) in [("matmul, counted terms", 300), ("matmul, no terms", 0)] {
            self.add(name, move |d| {
                let terms = d.count(terms);
                d.noise((terms, 7)).transpose().matmul(d.noise((terms, 40))) + 1.0
            });
        }
    }

    pub fn spatial(&mut self) {
        let awkward = Sliding::new().stride([2, 3]).padding([1, 2]).dilation([1, 2]);
        for (name, sliding) in [("", Sliding::new()), (", sparse", awkward)] {
            let mut add = |op: &str, build: for<'g> fn(&'g Draft, Tensor<'g>, Sliding<2>) -> Tensor<'g>| {
                self.add(format!("{op}{name}"), move |d| build(d, d.noise((d.count(3), 6, 19, 23)), sliding));
            };
            add("im2col", |_, x, sliding| x.im2col([3, 4], sliding));
            add("col2im", |_, x, sliding| x.im2col([3, 4], sliding).sin().col2im([19, 23], sliding));
            add("max_pool", |_, x, sliding| x.max_pool([3, 4], sliding));
            add("average_pool", |_, x, sliding| x.average_pool([3, 4], sliding));
            add("conv2d", |d, x, sliding| x.conv2d(d.weight(DType::F16, &[10, 3, 3, 4]), sliding, 2));
        }
        self.add("conv1d", |d| {
            d.noise([2, 3, 50]).conv1d(d.noise([7, 3, 5]), Sliding::new().padding([7]), 1)
        });
    }
}

/// The largest levels of each sign times the largest activations, which overflows any sum that can.
fn extreme_matmul(d: &Draft, dtype: DType, tokens: usize) -> Tensor<'_> {
    // A leading value of the other sign sends the rest of a centred block to its opposite end.
    let value = |at: usize| [[1.0, 1.0], [-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0]][at / 256][(at % 16).min(1)];
    let weight = d.stored(dtype, &[4, 256], dtype.encode_to_vec(&(0..1024).map(value).collect::<Vec<_>>()));
    d.floats((d.count(tokens), 256), |at| [127.0, -127.0][at / 256 % 2]).linear(weight)
}
