//! One row of the result of each op that has one result and carries nothing from row to row.

use kvern_graph::{Node, Op, Pooling, Reduce, View, Window};

use super::functions::{binary, ranking, reduce, unary};
use super::{Interpreter, dot};

impl Interpreter {
    pub fn result_row(&self, node: &Node, row: usize) -> Vec<f64> {
        let lens = self.lens(&self.whole(node.output()));
        let (width, inputs) = (lens[lens.len() - 1], &node.inputs);
        let operand = |operand: usize| self.row(&inputs[operand], row);
        let index = |operand: usize, row: usize| self.row(&inputs[operand], row)[0] as usize;
        let products = |matrix: usize| {
            let x = operand(0);
            (0..width).map(|column| dot(&x, self.row(&inputs[1], matrix * width + column))).collect()
        };
        match node.op {
            Op::Copy => operand(0),
            Op::Assign => operand(1),
            Op::Fill(value) => vec![value.into(); width],
            Op::Iota => (0..width).map(|position| position as f64).collect(),
            Op::Gather => self.row(&inputs[0], index(1, row)),
            Op::ScatterAdd => {
                let added = (0..inputs[1].rows(&self.counts)).filter(|&added| index(1, added) == row);
                let add = |sums: Vec<f64>, added| {
                    sums.iter().zip(self.row(&inputs[2], added)).map(|(a, b)| a + b).collect()
                };
                added.fold(operand(0), add)
            }
            Op::Take => {
                let x = operand(0);
                operand(1).into_iter().map(|position| x[position as usize]).collect()
            }
            Op::Spread { len } => {
                let mut sums = vec![0.0; len];
                operand(1).into_iter().zip(operand(0)).for_each(|(position, x)| sums[position as usize] += x);
                sums
            }
            Op::Scale(factor) => operand(0).into_iter().map(|x| x * f64::from(factor)).collect(),
            Op::Unary(function) => operand(0).into_iter().map(|x| unary(function, x)).collect(),
            Op::Binary(function) => {
                operand(0).into_iter().zip(operand(1)).map(|(a, b)| binary(function, a, b)).collect()
            }
            Op::Select => {
                let [a, condition, b] = [0, 1, 2].map(operand);
                (0..width).map(|at| if condition[at] != 0.0 { a[at] } else { b[at] }).collect()
            }
            Op::TopK => ranking(&operand(0))[..width].iter().map(|&position| position as f64).collect(),
            Op::Linear => products(0),
            Op::ExpertLinear => products(index(2, row)),
            Op::PagedAttention { .. } => self.attend(node, row),
            Op::SelectBlocks { block_len, kept } => self.select_blocks(node, row, block_len, kept),
            _ => (0..width)
                .map(|column| self.result_at(node, &coordinates(row * width + column, &lens)))
                .collect(),
        }
    }

    /// One element of the result of an op that is easier to define so.
    fn result_at(&self, node: &Node, at: &[usize]) -> f64 {
        let (x, last) = (&node.inputs[0], at.len() - 1);
        let along = |view: &View, axis: usize| -> Vec<f64> {
            (0..self.lens(view)[axis]).map(|index| self.at(view, &moved(at, axis, index))).collect()
        };
        let covered = |window: Window, position: [usize; 2], tap: [usize; 2]| {
            Some([window.covered(0, position[0], tap[0])?, window.covered(1, position[1], tap[1])?])
        };
        let in_plane = |view: &View, rest: &[usize]| self.at(view, &[&at[..2], rest].concat());
        let under = |window: Window, position: [usize; 2]| -> (Vec<[usize; 2]>, Vec<f64>) {
            let places = grid(window.size).filter_map(|tap| covered(window, position, tap));
            places.map(|place| (place, in_plane(x, &place))).unzip()
        };
        match node.op {
            Op::Concat { axis } => {
                let mut index = at[axis];
                for part in &node.inputs {
                    match index.checked_sub(self.lens(part)[axis]) {
                        Some(rest) => index = rest,
                        None => return self.at(part, &moved(at, axis, index)),
                    }
                }
                unreachable!("the parts fill the axis")
            }
            Op::Reduce { kind, axis } => reduce(kind, &along(x, axis)),
            Op::Matmul => dot(&along(x, last), along(&node.inputs[1], last - 1)),
            Op::Im2col(window) => {
                covered(window, [at[4], at[5]], [at[2], at[3]]).map_or(0.0, |place| in_plane(x, &place))
            }
            Op::Col2im(window) => {
                let patches = grid(window.size)
                    .flat_map(|tap| grid(window.positions).map(move |position| [tap, position]));
                let here =
                    patches.filter(|&[tap, position]| covered(window, position, tap) == Some([at[2], at[3]]));
                here.map(|patch| in_plane(x, patch.as_flattened())).sum()
            }
            Op::Pool(Pooling::Max, window) => reduce(Reduce::Max, &under(window, [at[2], at[3]]).1),
            Op::Pool(Pooling::Average, window) => {
                reduce(Reduce::Sum, &under(window, [at[2], at[3]]).1)
                    / (window.size[0] * window.size[1]) as f64
            }
            Op::Unpool(window) => {
                let wins = |&position: &[usize; 2]| {
                    let (places, elements) = under(window, position);
                    ranking(&elements).first().is_some_and(|&best| places[best] == at[2..])
                };
                grid(window.positions).filter(wins).map(|position| in_plane(&node.inputs[1], &position)).sum()
            }
            op => unreachable!("{} is handled earlier", op.name()),
        }
    }

    fn at(&self, view: &View, at: &[usize]) -> f64 {
        let position: usize = at.iter().zip(&view.strides).map(|(index, stride)| index * stride).sum();
        self.elements(view.value)[view.offset + position].into()
    }
}

/// The index of an element from its row-major position.
fn coordinates(position: usize, lens: &[usize]) -> Vec<usize> {
    (0..lens.len()).map(|axis| position / lens[axis + 1..].iter().product::<usize>() % lens[axis]).collect()
}

fn moved(at: &[usize], axis: usize, index: usize) -> Vec<usize> {
    [&at[..axis], &[index], &at[axis + 1..]].concat()
}

fn grid([rows, columns]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
    (0..rows).flat_map(move |row| (0..columns).map(move |column| [row, column]))
}
