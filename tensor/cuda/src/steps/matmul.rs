//! Shapes and launches the matmuls on packed weights.

use kvern_graph::Unary;

use super::matmul_group::MatmulGroup;
use super::{FEW_TOKENS, Parts, Run, is_in_fours};
use crate::arguments::Guard;
use crate::driver::Context;
use crate::launch::{Launch, WARP};
use crate::packing::{PANEL_ROWS, TILE_COLUMNS};
use crate::source::Module;

/// The registers that a thread can spend on sums and weights.
const REGISTERS: usize = 200;
/// A share of the columns pays for its part in adding up only if it has this many tiles.
const LEAST_TILES: usize = 4;

/// `Output` in `matmul.cu`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Output {
    panels: u64,
    up_panels: u64,
    result: u64,
    rows: i32,
    first_block: i32,
}

/// `Matmul` in `matmul.cu`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Matmul {
    outputs: [Output; 3],
    x: u64,
    gains: u64,
    addend: u64,
    experts: u64,
    token_stride: usize,
    pick_stride: usize,
    addend_stride: usize,
    expert_strides: [usize; 2],
    expert_bytes: usize,
    guard: Guard,
    tokens: i32,
    picks: i32,
    columns: i32,
    epsilon: f32,
}

/// `Staged` in `staging.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Staged {
    halves: u64,
    factors: u64,
    order: u64,
    groups: u64,
    partial_sums: u64,
    counters: u64,
}

/// What a block of the matmul for many tokens takes.
#[derive(Clone, Copy)]
struct Tiling {
    warps: usize,
    panels: usize,
    octets: usize,
    /// The blocks that it is worth sharing the columns out for.
    wanted_blocks: usize,
}

/// Some matmuls on some card.
struct Shaper<'a> {
    context: &'a Context,
    matmuls: &'a MatmulGroup,
    picks: usize,
    tiles: usize,
    /// The most in a lane's part of any weight's tile.
    words: usize,
}

pub fn launches(run: &Run, matmuls: &MatmulGroup) -> Vec<Launch> {
    let (shaper, tokens) = (Shaper::new(run.context, matmuls), matmuls.x.shape[0].at(run.counts));
    if shaper.are_few(tokens) { vec![shaper.decode(run, tokens)] } else { shaper.prefill(run, tokens) }
}

pub fn scratch_bytes(context: &Context, matmuls: &MatmulGroup) -> usize {
    let (shaper, most) = (Shaper::new(context, matmuls), matmuls.x.shape[0].max());
    let sizes = (0..usize::BITS).map(|power| most.min(1 << power)).filter(|&tokens| !shaper.are_few(tokens));
    sizes.map(|tokens| shaper.staged(0, 0, tokens).1).max().unwrap_or(0)
}

impl<'a> Shaper<'a> {
    fn new(context: &'a Context, matmuls: &'a MatmulGroup) -> Self {
        let picks = if matmuls.experts.is_some() { matmuls.x.shape[1].max() } else { 1 };
        let words = matmuls.layouts().map(|layout| layout.words).max().unwrap_or(0);
        Self { context, matmuls, picks, tiles: matmuls.outputs[0].layout.tiles(), words }
    }

    /// The rows that each expert can expect, or else the tokens, as a power of two.
    fn rows_each(&self, tokens: usize) -> usize {
        let rows = tokens.next_power_of_two().min(1024) * self.picks;
        (rows / self.matmuls.outputs[0].layout.matrices).next_power_of_two()
    }

    /// Experts that have only a row or so each gain nothing by grouping.
    fn are_few(&self, tokens: usize) -> bool {
        tokens <= FEW_TOKENS || (tokens <= 8 * FEW_TOKENS && self.rows_each(tokens) == 1)
    }

    fn decode(&self, run: &Run, tokens: usize) -> Launch {
        let (card, tuning) = (&self.context.card, &self.context.tuning);
        let is_large = self.blocks(1, 1) * self.picks >= tuning.decode_pairs * card.multiprocessors;
        let panels = if self.matmuls.gate.is_some() || is_large { 2 } else { 1 };
        let warps = tuning.decode_warps.min(self.tiles);
        let token_bytes = |depth: usize| warps * (2 * depth * TILE_COLUMNS + 64);
        let deepest = (tuning.decode_words / (panels * self.words)).min(self.tiles.div_ceil(warps)).min(4);
        let depth =
            (1..=deepest).rfind(|&depth| FEW_TOKENS * token_bytes(depth) <= card.shared_bytes).unwrap_or(1);
        let module = self
            .module(&["tuned/decode"], panels)
            .define("WARPS", tuning.decode_warps)
            .define("BLOCKS", tuning.decode_blocks.min(32 / tuning.decode_warps))
            .define("DEPTH", depth);
        let (rows, each) =
            if self.matmuls.experts.is_some() { (tokens * self.picks, 1) } else { (tokens.min(1), tokens) };
        Launch::tuned(module, "matmul_decode", [self.blocks(1, panels), rows, 1], warps)
            .sharing(each * token_bytes(depth))
            .with(self.arguments(run, tokens, 1, panels))
    }

    fn prefill(&self, run: &Run, tokens: usize) -> Vec<Launch> {
        let (card, tuning) = (&self.context.card, &self.context.tuning);
        let Tiling { warps, panels, octets, wanted_blocks } = self.tiling(tokens);
        let matmul = self.arguments(run, tokens, warps, panels);
        let (staged, _) = self.staged(run.scratch, run.counters, tokens);
        let (groups, blocks) = (self.groups(tokens, octets), self.blocks(warps, panels));

        let staging = self
            .with_input(Module::tuned(&["tuned/tiles", "tuned/matmul", "tuned/staging"]))
            .define("STAGES_INPUT", true)
            .define("WEIGHTS", "F16")
            .define("PANELS", 1)
            .define("IS_GATED", false)
            .define("HAS_EXPERTS", false);
        let stage = Launch::tuned(
            staging.clone(),
            "stage_input",
            [self.staged_rows(tokens), 1, 1],
            self.tiles.min(32),
        );
        let mut launches = vec![stage.sharing(8 * WARP).with(matmul).with(staged)];
        if self.matmuls.experts.is_some() {
            let sort =
                Launch::tuned(staging, "sort_rows", [1; 3], 32).sharing(8 * matmul.guard.limit as usize);
            launches.push(sort.with(matmul).with(staged).with(8 * octets as i32).with(groups as i32));
        }

        let buffer_bytes = 8 * octets * 2 * TILE_COLUMNS;
        let stages = tuning.prefill_stages.min(card.shared_bytes / buffer_bytes);
        let module = self
            .module(&["tuned/staging", "tuned/prefill"], panels)
            .define("WARPS", warps)
            .define("BLOCKS", 1)
            .define("OCTETS", octets)
            .define("STAGES", stages);
        let shares = (wanted_blocks / (groups * blocks)).min(self.tiles / LEAST_TILES).max(1);
        let multiply = Launch::tuned(module, "matmul_prefill", [groups, blocks, shares], warps);
        launches.push(multiply.sharing(stages * buffer_bytes).with(matmul).with(staged));
        launches
    }

    fn tiling(&self, tokens: usize) -> Tiling {
        let (card, tuning) = (&self.context.card, &self.context.tuning);
        let (is_gated, has_experts) = (self.matmuls.gate.is_some(), self.matmuls.experts.is_some());
        // Some experts get far more than their share.
        let rows = self.rows_each(tokens) * if has_experts { 2 } else { 1 };
        let mut octets = (rows / 8).clamp(4, tuning.prefill_octets);
        let fits = |panels: usize, octets: usize| panels * (4 * octets + 2 * self.words) <= REGISTERS;
        let (warps, pairs, each) = if rows <= 64 {
            (tuning.batch_warps, tuning.batch_panels == 2, tuning.batch_blocks)
        } else {
            let blocks = self.blocks(tuning.prefill_warps, 2)
                * self.groups(tokens.next_power_of_two().min(1024), octets);
            (tuning.prefill_warps, 100 * blocks >= tuning.prefill_fill * card.multiprocessors, 1)
        };
        let panels = if is_gated || (pairs && fits(2, octets)) { 2 } else { 1 };
        while !fits(panels, octets) {
            octets /= 2;
        }
        Tiling {
            warps,
            panels,
            octets,
            wanted_blocks: if has_experts { 0 } else { each * card.multiprocessors },
        }
    }

    /// The blocks along the rows of one output.
    fn blocks_of(&self, rows: usize, warps: usize, panels: usize) -> usize {
        rows.div_ceil(warps * PANEL_ROWS * if self.matmuls.gate.is_some() { 1 } else { panels })
    }

    fn blocks(&self, warps: usize, panels: usize) -> usize {
        self.matmuls.outputs.iter().map(|output| self.blocks_of(output.rows, warps, panels)).sum()
    }

    /// The most groups that the rows of the result can fall into.
    fn groups(&self, tokens: usize, octets: usize) -> usize {
        let (rows, experts) = (tokens * self.picks, self.matmuls.outputs[0].layout.matrices);
        (rows.div_ceil(8 * octets) + experts - 1).min(rows)
    }

    fn pick_stride(&self) -> usize {
        if self.picks > 1 { self.matmuls.x.strides[1] } else { 0 }
    }

    fn staged_rows(&self, tokens: usize) -> usize {
        tokens * if self.pick_stride() == 0 { 1 } else { self.picks }
    }

    /// The working memory from an address, and its size.
    fn staged(&self, start: u64, counters: u64, tokens: usize) -> (Staged, usize) {
        let Tiling { warps, panels, octets, wanted_blocks } = self.tiling(tokens);
        let mut parts = Parts::default();
        let mut take = |bytes: usize| start + parts.take(bytes);
        let staged = Staged {
            halves: take(2 * self.staged_rows(tokens) * self.tiles * TILE_COLUMNS),
            factors: take(4 * self.staged_rows(tokens)),
            order: take(4 * tokens * self.picks),
            groups: take(12 * self.groups(tokens, octets)),
            partial_sums: take(16 * wanted_blocks * warps * WARP * panels * octets),
            counters,
        };
        (staged, parts.bytes)
    }

    fn with_input(&self, module: Module) -> Module {
        let MatmulGroup { x, norm, .. } = self.matmuls;
        let is_aligned = is_in_fours(x) && norm.as_ref().is_none_or(|(gains, _)| is_in_fours(gains));
        module.define("IS_NORMED", norm.is_some()).define("IS_ALIGNED", is_aligned)
    }

    fn module(&self, files: &[&'static str], panels: usize) -> Module {
        let MatmulGroup { gate, experts, .. } = self.matmuls;
        let types: Vec<_> = self.matmuls.layouts().map(|layout| layout.dtype.name()).collect();
        self.with_input(Module::tuned(&[&["tuned/tiles", "tuned/matmul"], files].concat()))
            .define("WEIGHTS", types.join(", "))
            .define("PANELS", panels)
            .define("IS_GATED", gate.is_some())
            .define("IS_ADDED", self.matmuls.addend.is_some())
            .define("GATE", gate.map_or(String::new(), |gate| format!("{}_of", Unary::from(gate).name())))
            .define("HAS_EXPERTS", experts.is_some())
            .define("PREFETCHES", self.context.tuning.prefetch)
    }

    fn arguments(&self, run: &Run, tokens: usize, warps: usize, panels: usize) -> Matmul {
        let MatmulGroup { x, norm, outputs, addend, experts, .. } = self.matmuls;
        let mut matmul = Matmul {
            x: run.start(x),
            token_stride: x.strides[0],
            pick_stride: self.pick_stride(),
            expert_bytes: outputs[0].layout.matrix_bytes(),
            tokens: tokens as i32,
            picks: self.picks as i32,
            columns: x.shape.columns().max() as i32,
            ..Matmul::default()
        };
        let mut first_block = 0;
        for (slot, output) in matmul.outputs.iter_mut().zip(outputs) {
            let (up, up_row) = output.up;
            *slot = Output {
                panels: (run.address)(output.weight),
                up_panels: (run.address)(up) + (up_row / PANEL_ROWS * output.layout.panel_bytes()) as u64,
                result: (run.address)(output.result),
                rows: output.rows as i32,
                first_block,
            };
            first_block += self.blocks_of(output.rows, warps, panels) as i32;
        }
        if let Some((gains, epsilon)) = norm {
            (matmul.gains, matmul.epsilon) = (run.start(gains), *epsilon);
        }
        if let Some(addend) = addend {
            (matmul.addend, matmul.addend_stride) = (run.start(addend), addend.strides[0]);
        }
        if let Some((node, experts)) = experts {
            (matmul.experts, matmul.guard) = (run.start(experts), run.guard(*node));
            matmul.expert_strides = [experts.strides[0], experts.strides[1]];
        }
        matmul
    }
}
