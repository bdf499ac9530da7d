//! Writing rows to pages, and attention over them.

use kvern_graph::{Graph, Node, Op, Value, View};
use kvern_quant::DType;

use super::{THREADS, Work, cooperative, elements};
use crate::Features;
use crate::launch::{Launch, Resource};
use crate::len::Len;

/// The longest head. A workgroup has a thread for every four of its elements.
const MAX_HEAD: usize = 1024;
/// Up to this many tokens, workgroups take one each and share its positions.
const FEW_TOKENS: usize = 16;
/// The most workgroups that share a token's positions.
const MAX_SPLITS: usize = 32;
/// The most queries that a workgroup takes, and the most floats that they or their scores may fill.
const TILE: usize = 16;
const TILE_FLOATS: usize = 2048;
/// The longest head whose tiles of cooperative matrices fit workgroup memory. Up to half of it, twice the queries do.
const MAX_MATRIX_HEAD: usize = 256;
/// The positions that a workgroup on cooperative matrices takes at a time.
const RUN: usize = 64;

/// How a row of pages is stored: as units of four floats, or of one block.
struct Units {
    /// Of an element.
    bits: usize,
    /// In a unit.
    words: usize,
    /// In a row.
    count: usize,
}

impl Units {
    fn of(pages: &Value) -> Self {
        let (bits, words, len) = match pages.dtype {
            DType::F32 => (32, 4, 4),
            DType::F16 | DType::BF16 => (16, 2, 4),
            DType::Q8_0 => (8, 9, 32),
            _ => (4, 5, 32),
        };
        Self { bits, words, count: pages.shape[3].max().div_ceil(len) }
    }
}

pub fn is_supported(pages: &Value) -> bool {
    matches!(pages.dtype, DType::F32 | DType::F16 | DType::BF16 | DType::Q8_0 | DType::Q4_0)
        && pages.shape[3].max() <= MAX_HEAD
}

pub fn page_bytes(pages: &Value) -> usize {
    let Units { words, count, .. } = Units::of(pages);
    pages.shape[1].max() * pages.shape[2].max() * count * words * size_of::<u32>()
}

/// How many workgroups should share the positions of a token, given a run's longest span.
pub fn splits(span: usize) -> usize {
    span.div_ceil(THREADS).clamp(1, MAX_SPLITS)
}

pub fn write_rows(graph: &Graph, node: &Node) -> Launch {
    let (pages, rows) = (&node.inputs[0], &node.inputs[1].shape);
    let Units { bits, words, count } = Units::of(&graph[pages.value]);
    Launch::new(THREADS, wgsl!("sequences/write_rows", "sequences/rounding", "common/items"))
        .sizes([("BITS", bits), ("UNIT_WORDS", words), ("UNITS", count)])
        .sizes([("HEADS", rows[1].max()), ("WIDTH", rows[2].max()), ("PAGE_LEN", pages.shape[2].max())])
        .constant("IS_BFLOAT", graph[pages.value].dtype == DType::BF16)
        .reads(&["rows", "slots"], &node.inputs[1..])
        .writes_array("pages", Resource::Value(pages.value), "u32")
        .spread_over(&rows.with(2, count))
}

pub fn attend(graph: &Graph, node: &Node, features: Features) -> Work {
    let (Op::PagedAttention { scale, soft_cap, block_len }, [queries, keys, values, spans, table, last @ ..]) =
        (node.op, &node.inputs[..])
    else {
        unreachable!("the builder gives five or six")
    };
    let sinks = if block_len.is_some() { &[] } else { last };
    let (tokens, heads, kv_heads) = (queries.shape[0], queries.shape[1].max(), keys.shape[1].max());
    let [key_dim, value_dim] = [keys, values].map(|pages| pages.shape[3].max());
    let (group, value_quads) = (heads / kv_heads, value_dim.div_ceil(4));
    let threads = value_quads.next_power_of_two().max(THREADS);
    let most = TILE.min(TILE_FLOATS / key_dim.max(threads));

    let flash = Launch::new(threads, wgsl!("sequences/queries"))
        .sizes([("KV_HEADS", kv_heads), ("GROUP", group), ("PAGE_LEN", keys.shape[2].max())])
        .sizes([
            ("KEY_DIM", key_dim),
            ("KEY_QUADS", key_dim.div_ceil(4)),
            ("COLUMNS", value_quads.next_power_of_two()),
        ])
        .len("tokens", tokens)
        .len("table_width", table.shape[1])
        .number("scale", scale)
        .number("soft_cap", soft_cap.unwrap_or(1.0))
        .constant("CAPPED", soft_cap.is_some())
        .reads(&["queries", "spans", "page_table"], [queries, spans, table])
        .writes_array("partials", Resource::Scratch(0), "vec4f");
    let flash = reading(graph, "values", values, reading(graph, "keys", keys, flash));
    let flash = match block_len {
        Some(block_len) => flash
            .code(wgsl!("sequences/mask"))
            .sizes([("BLOCK_LEN", block_len), ("MASK_WORDS", last[0].shape[1].max())])
            .reads(&["mask"], last),
        None => flash.code("fn is_selected(token: u32, position: u32) -> bool { return true; }"),
    };
    let fold = elements::each(graph, node)
        .code(wgsl!("sequences/fold"))
        .sizes([("HEADS", heads), ("VALUE_DIM", value_dim)])
        .constant("HAS_SINKS", !sinks.is_empty())
        .code(if sinks.is_empty() { "fn sink(head: u32) -> f32 { return -LARGEST; }" } else { "" })
        .reads(&["sink"], sinks)
        .reads_array("partials", Resource::Scratch(0), "vec4f");

    let scalar = Launch::new(threads, wgsl!("sequences/attention"));
    let fits_halves = |pages: &View| {
        !matches!(graph[pages.value].dtype, DType::F32 | DType::BF16)
            && pages.shape[3].max() <= MAX_MATRIX_HEAD
    };
    let (prefill, prefill_tile) = match features.matrices.filter(|_| fits_halves(keys) && fits_halves(values))
    {
        Some(matrices) => {
            let tile = if key_dim.max(value_dim) <= MAX_MATRIX_HEAD / 2 { 2 * TILE } else { TILE };
            let kernel = cooperative(matrices, wgsl!("sequences/attention_matrices"), [tile, RUN / 4]);
            (kernel.sizes([("RUN", RUN)]).rounds(5e-3), tile)
        }
        None => (scalar.clone(), most),
    };
    // A tile with queries of two tokens would make the bits of each depend on the other.
    let within_token = (1..=most).rfind(|&tile| group.is_multiple_of(tile)).unwrap_or(1);
    let variants = [
        (scalar, within_token, Len::count(graph.counts().len()), 1..=FEW_TOKENS),
        (prefill, prefill_tile, 1.into(), FEW_TOKENS + 1..=usize::MAX),
    ];
    let launches = variants.into_iter().flat_map(|(kernel, tile, splits, range)| {
        let grid = [splits.clone(), kv_heads.into(), (Len::from(tokens) * group).per(tile)];
        [kernel.including(flash.clone(), "").sizes([("TILE", tile)]).grid(grid), fold.clone()].map(|launch| {
            launch
                .sizes([("VALUE_QUADS", value_quads)])
                .len("splits", splits.clone())
                .when(tokens, range.clone())
        })
    });
    let records = tokens.max().max(tokens.max().min(FEW_TOKENS) * MAX_SPLITS) * heads;
    Work { launches: launches.collect(), scratch_bytes: records * (value_quads + 1) * size_of::<[f32; 4]>() }
}

pub fn select_blocks(graph: &Graph, node: &Node, block_len: usize, kept: usize) -> Work {
    let [queries, keys, spans, table] = &node.inputs[..] else { unreachable!("the builder gives four") };
    let mask = &graph[node.output()].shape;
    let launch = Launch::new(THREADS, wgsl!("sequences/select_blocks"))
        .sizes([("HEADS", queries.shape[1].max()), ("KEY_DIM", keys.shape[3].max())])
        .sizes([("PAGE_LEN", keys.shape[2].max()), ("BLOCK_LEN", block_len), ("KEPT", kept)])
        .sizes([("MASK_WORDS", mask[1].max()), ("TOP_BIT", (32 * mask[1].max()).next_power_of_two())])
        .len("table_width", table.shape[1])
        .reads(&["queries", "spans", "page_table"], [queries, spans, table])
        .writes_array("ranks", Resource::Scratch(0), "u32")
        .writes(node.output())
        .grid([mask[0].into()]);
    // A rank for each bit of the mask.
    Work {
        launches: vec![reading(graph, "keys", keys, launch)],
        scratch_bytes: mask.max_len() * 32 * size_of::<u32>(),
    }
}

/// Gives a launch the function that reads four elements of these pages.
fn reading(graph: &Graph, name: &str, pages: &View, launch: Launch) -> Launch {
    let Units { bits, count, .. } = Units::of(&graph[pages.value]);
    let (code, element) = match graph[pages.value].dtype {
        DType::F32 => (wgsl!("sequences/read_floats"), "vec4f"),
        DType::F16 => (wgsl!("sequences/read_halves"), "vec2u"),
        DType::BF16 => (wgsl!("sequences/read_bfloats"), "vec2u"),
        _ => (wgsl!("sequences/read_blocks"), "u32"),
    };
    launch
        .code(&code.replace("PAGES", name))
        .sizes([(&format!("{name}_BITS"), bits), (&format!("{name}_UNITS"), count)])
        .reads_array(name, Resource::Value(pages.value), element)
}
