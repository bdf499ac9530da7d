//! Ops that work a row at a time.

use kvern_graph::{Activation, Binary, Pairing, Reduce, Rotation, Unary};
use kvern_quant::DType;

use super::List;

impl List {
    pub fn movement(&mut self) {
        self.rowwise("copy", |_, x| x.slice(2, 3..68).copy());
        self.rowwise("concat", |_, x| x.slice(2, 50..69).concat(x, 2));
        self.rowwise("concat, inner axis", |_, x| x.concat(x.slice(1, 1..3), 1));
        self.rowwise("pad", |_, x| x.pad(2, [3, 1], 0.5).pad(1, [0, 2], -1.0));
        self.rowwise("fill", |_, x| x.fill(1.5));
        self.add("concat, long rows", |d| d.noise([2, 40_003]).concat(d.noise([1, 40_003]), 0));
        self.add("iota", |d| d.builder.iota(d.count(41)));
        self.add("copy I32", |d| d.indices((d.count(41), 2), d.shuffled(82)).transpose().copy().transpose());
        self.add("copy, a count inside", |d| {
            d.noise((d.count(5), 3, 7)).permute(&[1, 0, 2]).copy().permute(&[1, 2, 0])
        });
        self.add("copy, a count last", |d| d.noise((d.count(5), 7)).transpose().copy().transpose());
        self.add("cast, a count last", |d| d.noise((d.count(5), 7)).transpose().cast(DType::F16).transpose());
        for &dtype in &DType::ALL[1..] {
            self.add(format!("cast {dtype}"), move |d| d.noise((d.count(67), 512)).cast(dtype));
        }
    }

    pub fn indexing(&mut self) {
        self.add("gather", |d| {
            d.noise((d.count(9), 33)).gather(d.indices((d.count(2), 2), vec![8, 0, 8, 3]))
        });
        self.add("gather, a view of a weight", |d| {
            d.weight(DType::F32, &[7, 9]).transpose().gather(d.indices([2], vec![8, 1]))
        });
        self.rowwise("gather, computed indices", |d, x| d.noise([70, 3]).gather(x.argmax()));
        self.rowwise("take", |_, x| x.take((-x).top_k(9).1));
        for (name, copied) in [("scatter_add", false), ("scatter_add, in place", true)] {
            self.add(name, move |d| {
                let (base, rows) = (d.noise((d.count(601), 70)), d.count(450));
                let indices = d.indices((rows, 2), d.shuffled(900).iter().map(|index| index % 601).collect());
                (if copied { base.copy() } else { base })
                    .scatter_add(indices, d.noise((rows, 70, 2)).transpose())
            });
        }
    }

    pub fn elementwise(&mut self) {
        for &function in Unary::ALL {
            let shift = if matches!(function, Unary::Sqrt | Unary::Rsqrt | Unary::Log) { 4.5 } else { 0.0 };
            self.rowwise(function.name(), move |_, x| {
                if shift > 0.0 { x + shift } else { x }.unary(function)
            });
        }
        for function in [Unary::Tanh, Unary::Erf, Unary::Sigmoid, Unary::Silu, Unary::Gelu, Unary::GeluTanh] {
            self.add(format!("{}, far from zero", function.name()), move |d| {
                d.floats([60], |at| -(1.7_f32.powi(at as i32))).unary(function)
            });
        }
        for function in [Unary::Sin, Unary::Cos] {
            self.add(format!("{}, large angles", function.name()), move |d| {
                d.floats([60], |at| (-1.33_f32).powi(at as i32)).unary(function)
            });
        }
        self.rowwise("scale", |_, x| x * -0.3);
        self.rowwise("add", |d, x| x + d.noise(x.shape()));
        self.rowwise("sub", |d, x| x - d.noise([70]));
        self.rowwise("mul", |d, x| x * d.noise([5, 1]));
        self.rowwise("div", |d, x| x / (d.noise([5, 70]) + 5.0));
        self.rowwise("pow", |d, x| (x + 4.5).pow(d.noise([70]) * 0.3));
        for function in [Binary::Max, Binary::Min, Binary::Less, Binary::Equal] {
            self.rowwise(function.name(), move |d, x| x.floor().binary(function, d.noise([70]).floor()));
        }
        self.rowwise("select", |d, x| d.noise([5, 70]).less(0.0).select(x, d.noise([5, 1])));
        self.add("add, a long vector", |d| d.noise([d.count(70_001)]) + 1.0);
    }

    pub fn reductions(&mut self) {
        for kind in [Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min] {
            for axis in 0..3 {
                self.rowwise(&format!("{}, axis {axis}", kind.name()), move |_, x| x.reduce(kind, axis));
            }
        }
        self.add("sum, many rows", |d| d.noise((d.count(700), 300)).sum(0));
        self.add("mean, a long vector", |d| (d.noise([d.count(300_001)]) + 4.0).mean_all());
        self.add("sum, no rows", |d| d.noise((d.count(0), 3)).transpose().sum(1) + 1.0);
        self.rowwise("argmax", |_, x| x.floor().argmax());
        self.rowwise("top_k", |_, x| x.floor().top_k(13).1);
    }

    pub fn composites(&mut self) {
        for activation in [Activation::Silu, Activation::GeluTanh] {
            let name = format!("glu, {}", Unary::from(activation).name());
            self.rowwise(&name, move |d, x| x.glu(d.noise(x.shape()), activation));
        }
        self.rowwise("rms_norm", |d, x| x.rms_norm(d.weight(DType::F32, &[70]), 0.5));
        self.rowwise("layer_norm", |d, x| x.layer_norm(d.weight(DType::F16, &[70]), d.noise([70]), 0.5));
        self.rowwise("softmax", |_, x| x.softmax());
        for (name, pairing) in [("rope, adjacent", Pairing::Adjacent), ("rope, halves", Pairing::Halves)] {
            self.rowwise(name, move |d, x| {
                x.rope(Rotation::new(d.noise([x.shape()[0]]), d.noise([33])), pairing)
            });
        }
        self.rowwise("cross_entropy", |_, x| x.cross_entropy(x.sin().argmax().squeeze(2)));
        for (name, normalized) in [("route", false), ("route, normalized", true)] {
            self.rowwise(name, move |_, x| {
                let (weights, experts) = x.route(4, normalized);
                weights.concat(experts * 0.01, 2)
            });
        }
        self.add("attention, causal", |d| {
            let rows = d.count(37);
            let [q, k, v] = [(6, 20), (2, 20), (2, 9)]
                .map(|(heads, dim)| d.noise((rows, heads, dim)).permute(&[1, 0, 2]));
            q.attention(k, v, Some(d.builder.causal_mask(rows)), 0.1).permute(&[1, 0, 2])
        });
    }
}
