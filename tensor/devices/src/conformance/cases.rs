//! The list of checks. Sizes are awkward on purpose: they leave a remainder in every tile and block.

use kvern_graph::{Activation, Pairing, Rotation, Tensor, Unary};
use kvern_quant::DType;

use super::Case;
use super::attention::Attention;
use super::sample::{Draft, Sample};

/// Every check, in the order that reports list them.
pub fn cases() -> Vec<Case> {
    let mut list = List(Vec::new());
    list.movement();
    list.elementwise();
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::I32) {
        list.weights(dtype);
    }
    list.attention();
    list.0
}

struct List(Vec<Case>);

impl List {
    fn add(&mut self, name: impl Into<String>, build: impl Fn(&Draft) -> Tensor<'_> + Send + Sync + 'static) {
        self.0.push(Case { name: name.into(), build: Box::new(move || Sample::new(&build)) });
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

    fn movement(&mut self) {
        self.rowwise("copy", |_, x| x.slice(2, 3..68).copy());
        self.rowwise("concat", |_, x| x.slice(2, 50..69).concat(x));
        self.rowwise("sum", |_, x| x.sum_rows());
        self.add("copy I32", |d| d.indices([d.count(41)], d.shuffled(41)).copy());
        self.add("copy, a count inside", |d| {
            d.noise((d.count(5), 3, 7)).permute(&[1, 0, 2]).copy().permute(&[1, 2, 0])
        });
        self.add("copy, a count last", |d| d.noise((d.count(5), 7)).permute(&[1, 0]).copy().permute(&[1, 0]));
        self.add("gather", |d| d.noise((d.count(9), 33)).gather(d.indices([d.count(4)], vec![8, 0, 8, 3])));
        self.add("gather, a view of a weight", |d| {
            d.weight(DType::F32, &[7, 9]).permute(&[1, 0]).gather(d.indices([2], vec![8, 1]))
        });
    }

    fn elementwise(&mut self) {
        self.rowwise("cos", |_, x| x.unary(Unary::Cos));
        self.rowwise("sin", |_, x| x.unary(Unary::Sin));
        self.rowwise("rsqrt", |_, x| (x + 5.0).unary(Unary::Rsqrt));
        self.rowwise("silu", |_, x| x.unary(Unary::Silu));
        self.add("silu, far from zero", |d| d.floats([401], |at| at as f32 - 400.0).unary(Unary::Silu));
        self.rowwise("add", |d, x| x + d.noise(x.shape()));
        self.rowwise("sub", |d, x| x - d.noise([70]));
        self.rowwise("mul", |d, x| x * d.noise([5, 1]));
        self.rowwise("glu", |d, x| x.glu(d.noise(x.shape()), Activation::Silu));
        self.rowwise("rms_norm", |d, x| x.rms_norm(d.weight(DType::F32, &[70]), 0.5));
        for (name, pairing) in [("rope, adjacent", Pairing::Adjacent), ("rope, halves", Pairing::Halves)] {
            self.rowwise(name, move |d, x| {
                x.rope(Rotation::new(d.noise([x.shape()[0]]), d.noise([33])), pairing)
            });
        }
    }

    fn weights(&mut self, dtype: DType) {
        let width = if dtype.is_quantised() { 1024 + dtype.block_len() } else { 613 };
        self.add(format!("copy {dtype}"), move |d| d.weight(dtype, &[3, width]).copy());
        self.add(format!("gather {dtype}"), move |d| {
            d.weight(dtype, &[9, width]).gather(d.indices([3], vec![8, 0, 5]))
        });
        self.add(format!("gather {dtype}, packed"), move |d| {
            let (weight, rows) = (d.weight(dtype, &[37, width]), d.count(37));
            weight
                .gather(d.indices([rows], d.shuffled(37)))
                .concat(d.roundable(rows, width).linear(weight) * 0.0)
        });
        for (tokens, rows) in [(1, 77), (3, 16), (8, 33), (23, 77), (263, 5)] {
            self.add(format!("linear {dtype}, {tokens}×{width}×{rows}"), move |d| {
                d.roundable(d.count(tokens), width).linear(d.weight(dtype, &[rows, width]))
            });
        }
        for tokens in [2, 18] {
            self.add(format!("linear {dtype}, {tokens} rows at the extremes"), move |d| {
                extreme_product(d, dtype, tokens)
            });
            self.add(format!("linear {dtype}, {tokens} rows, shared"), move |d| {
                let x = d.roundable(d.count(tokens), 256);
                let [q, k, v] = [(dtype, 40), (dtype, 7), (DType::Q6_K, 7)]
                    .map(|(dtype, rows)| x.linear(d.weight(dtype, &[rows, 256])));
                q.concat(k).concat(v)
            });
            self.add(format!("linear {dtype}, {tokens} rows, gated"), move |d| {
                let x = d.roundable(d.count(tokens), 256);
                let [gate, up] = [(); 2].map(|()| x.linear(d.weight(dtype, &[45, 256])));
                gate.glu(up, Activation::Silu)
            });
        }
    }

    fn attention(&mut self) {
        let prompt = Attention {
            heads: 6,
            kv_heads: 2,
            key_dim: 64,
            value_dim: 64,
            page_len: 32,
            window: usize::MAX,
            sequences: &[(0, 70)],
        };
        let shapes = [
            ("a prompt", prompt),
            ("decoding", Attention { heads: 8, sequences: &[(600, 1)], ..prompt }),
            (
                "a ragged batch",
                Attention { heads: 2, sequences: &[(255, 1), (0, 1), (240, 45), (31, 2)], ..prompt },
            ),
            ("a window", Attention { window: 37, sequences: &[(270, 40), (520, 1)], ..prompt }),
            (
                "odd heads",
                Attention {
                    heads: 7,
                    kv_heads: 1,
                    key_dim: 21,
                    value_dim: 40,
                    page_len: 96,
                    sequences: &[(250, 13)],
                    ..prompt
                },
            ),
        ];
        for (name, shape) in shapes {
            for dtype in [DType::F16, DType::F32] {
                self.add(format!("paged_attention {dtype}, {name}"), move |d| shape.build(d, dtype));
            }
        }
    }
}

/// The largest levels of each sign times the largest activations, which overflows any sum that can.
fn extreme_product(d: &Draft, dtype: DType, tokens: usize) -> Tensor<'_> {
    // A leading value of the other sign sends the rest of a centred block to its opposite end.
    let value = |at: usize| [[1.0, 1.0], [-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0]][at / 256][(at % 16).min(1)];
    let weight = d.stored(dtype, &[4, 256], dtype.encode_to_vec(&(0..1024).map(value).collect::<Vec<_>>()));
    d.floats((d.count(tokens), 256), |at| [127.0, -127.0][at / 256 % 2]).linear(weight)
}
