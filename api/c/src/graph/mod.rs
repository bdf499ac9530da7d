//! Building graphs.

mod draft;

// The header follows this order, and the blank lines keep rustfmt from changing it.
mod kinds;

mod declarations;

mod views;

mod movement;

mod arithmetic;

mod layers;

mod spatial;

mod sequences;

mod training;

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::RwLock;

use crate::dtype::kvern_dtype;
use crate::handle::{create, free, handle};
use crate::pointers::{Buffer, store, text};
use crate::status::kvern_status;
use draft::{Stage, inspect, make};

/// A computation that is being built.
///
/// The functions that give a kvern_tensor or a kvern_dim have no status, so that calls can nest. After a
/// mistake they give 0. The graph keeps the first, and kvern_graph_output and kvern_session_new fail with it.
///
/// Ops compute in KVERN_F32, and widen operands of other types themselves. Axes count from 0, and a row runs
/// along the last. Indices are KVERN_I32, given or computed, and a run fails if one is out of range.
pub struct kvern_graph(RwLock<Stage>);
handle!(kvern_graph, Stage, "graph");

/// Names a tensor in one graph, and needs no freeing. 0 names none.
pub type kvern_tensor = u64;

/// The length of an axis: a number, or what kvern_graph_count or kvern_graph_multiple gave.
pub type kvern_dim = i64;

/// Starts an empty graph.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_graph_new(graph: Option<&mut MaybeUninit<*mut kvern_graph>>) -> kvern_status {
    create(graph, || Ok(kvern_graph(RwLock::new(Stage::new()))))
}

/// Frees the graph. Sessions that were made from it go on working.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_graph_free(graph: Option<Box<kvern_graph>>) {
    free(graph);
}

/// Names a computed tensor for errors and traces, and gives it back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_named(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    name: *const c_char,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.named(text(name, "name")?))) }
}

/// Gives a tensor's type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_tensor_dtype(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    dtype: Option<&mut MaybeUninit<kvern_dtype>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe { inspect(graph, |g| store(dtype, g.tensor(x)?.dtype().gguf_id(), "dtype")) }
}

/// Gives a tensor's dimensions, of which it has 1 to 6.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_tensor_shape(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    shape: *mut kvern_dim,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        inspect(graph, |g| {
            let dims: Vec<_> = g.tensor(x)?.shape().iter().map(|&dim| g.dim_number(dim)).collect();
            Buffer::new(shape, capacity, len)?.fill(&dims)
        })
    }
}
