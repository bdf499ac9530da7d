//! A step of AdamW in one pass over a parameter and its two running means.

use bytemuck::cast_slice_mut;
use kvern_graph::{AdamW, Node};

use super::{GRAIN, Run};
use crate::memory::Area;
use crate::pool::Tiling;
use crate::simd::{Isa, vectorised};

pub fn compute<I: Isa>(run: &mut Run<I>, node: &Node, settings: AdamW) {
    let (isa, watch, outputs) = (run.isa, run.watch, [0, 1, 2].map(|index| node.outputs[index]));
    let (states, memory) = run.memory.write_all(outputs.map(Area::Value));
    let gradient = memory.dense(&node.inputs[3], &[]);
    let [rate, share, square_share] = [4, 5, 6].map(|operand| memory.dense(&node.inputs[operand], &[])[0]);
    let AdamW { betas: [beta, square_beta], epsilon, weight_decay, .. } = settings;
    let (kept, step, square_scale) = (1.0 - rate * weight_decay, rate / share, square_share.recip());

    let tiling = Tiling { row_len: gradient.len(), tile: [1, GRAIN] };
    run.pool.for_each_tile_of(
        states.map(|state| (cast_slice_mut::<u8, f32>(state), tiling)),
        |mut tiles, _| {
            let gradient = &gradient[tiles[0].columns()];
            let [parameter, mean, mean_square] =
                tiles.each_mut().map(|tile| &mut tile.row(0)[..gradient.len()]);
            vectorised!(isa, {
                let states = parameter.iter_mut().zip(mean).zip(mean_square);
                for (((parameter, mean), mean_square), &gradient) in states.zip(gradient) {
                    *mean = *mean * beta + gradient * (1.0 - beta);
                    *mean_square = *mean_square * square_beta + gradient * gradient * (1.0 - square_beta);
                    *parameter =
                        *parameter * kept - step * *mean / ((*mean_square * square_scale).sqrt() + epsilon);
                }
            });
            tiles
                .iter_mut()
                .zip(outputs)
                .for_each(|(tile, output)| watch.on_output(node, output).scan_tile(tile));
        },
    );
}
