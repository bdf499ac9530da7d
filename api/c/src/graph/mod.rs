//! Building graphs.

mod draft;

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::RwLock;

use crate::dtype::{element_type, kvern_dtype};
use crate::handle::{create, free, handle};
use crate::pointers::text;
use crate::status::kvern_status;
use draft::{Stage, build, make};

/// A computation that is being built.
///
/// The functions that give a kvern_tensor or a kvern_dim have no status, so that calls can nest. After a
/// mistake they give 0. The graph keeps the first, and kvern_graph_output and kvern_session_new fail with it.
pub struct kvern_graph(RwLock<Stage>);
handle!(kvern_graph, Stage, "graph");

/// Names a tensor in one graph, and needs no freeing. 0 names none.
pub type kvern_tensor = u64;

/// The length of an axis: a number, or what kvern_graph_count gave.
pub type kvern_dim = i64;

/// Starts an empty graph.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_graph_new(graph: Option<&mut MaybeUninit<*mut kvern_graph>>) -> kvern_status {
    create(graph, || Ok(kvern_graph(RwLock::new(Stage::new()))))
}

/// Declares a number from 0 to `max` that each run gives, such as the rows in a batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_graph_count(
    graph: *mut kvern_graph,
    name: *const c_char,
    max: usize,
) -> kvern_dim {
    // SAFETY: by the header's rules.
    unsafe { build(graph, |g| Ok(g.count(text(name, "name")?, max))) }.1
}

/// Declares KVERN_F32 or KVERN_I32 data that each run gives. Only its first axis may be a count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_graph_input(
    graph: *mut kvern_graph,
    name: *const c_char,
    dtype: kvern_dtype,
    shape: *const kvern_dim,
    rank: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe {
        make(graph, |g| Ok(g.builder.input(text(name, "name")?, element_type(dtype)?, g.shape(shape, rank)?)))
    }
}

/// Declares a tensor that a session loads once, by name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_graph_weight(
    graph: *mut kvern_graph,
    name: *const c_char,
    dtype: kvern_dtype,
    shape: *const kvern_dim,
    rank: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe {
        make(graph, |g| {
            Ok(g.builder.weight(text(name, "name")?, element_type(dtype)?, g.shape(shape, rank)?))
        })
    }
}

/// Lets the caller read a tensor after each run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_graph_output(
    graph: *mut kvern_graph,
    name: *const c_char,
    tensor: kvern_tensor,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        build(graph, |g| {
            g.builder.output(text(name, "name")?, g.tensor(tensor)?);
            Ok(())
        })
    }
    .0
}

/// Frees the graph. Sessions that were made from it go on working.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_graph_free(graph: Option<Box<kvern_graph>>) {
    free(graph);
}

/// Multiplies each row of `x` by a weight of any type, whose shape is [out, in].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_linear(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    weight: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.linear(g.tensor(weight)?))) }
}

/// Adds, with broadcasting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_add(
    graph: *mut kvern_graph,
    a: kvern_tensor,
    b: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(a)? + g.tensor(b)?)) }
}
