//! Where a graph's numbers come from, and which of them the caller can read.

use std::ffi::c_char;

use super::draft::{build, make};
use super::{kvern_dim, kvern_graph, kvern_tensor};
use crate::dtype::{element_type, kvern_dtype};
use crate::pointers::{array, text};
use crate::status::kvern_status;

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

/// `factor` times a length that may be a count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_graph_multiple(
    graph: *mut kvern_graph,
    dim: kvern_dim,
    factor: usize,
) -> kvern_dim {
    // SAFETY: by the header's rules.
    unsafe { build(graph, |g| Ok(g.dim_number(g.dim(dim)? * factor))) }.1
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

/// Declares KVERN_F32 state that optimizers train. Its first values are loaded by name, like a weight's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_graph_parameter(
    graph: *mut kvern_graph,
    name: *const c_char,
    shape: *const kvern_dim,
    rank: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.builder.parameter(text(name, "name")?, g.shape(shape, rank)?))) }
}

/// Declares KVERN_F32 state that starts as zeros, unless the weights have a tensor of this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_graph_variable(
    graph: *mut kvern_graph,
    name: *const c_char,
    shape: *const kvern_dim,
    rank: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.builder.variable(text(name, "name")?, g.shape(shape, rank)?))) }
}

/// Declares state for kvern_paged_attention: KVERN_F32, KVERN_F16, KVERN_BF16 or, if `head_dim` is a multiple
/// of 32, KVERN_Q8_0 or KVERN_Q4_0. `page_len` is a multiple of 32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_graph_pages(
    graph: *mut kvern_graph,
    name: *const c_char,
    dtype: kvern_dtype,
    pages: usize,
    heads: usize,
    page_len: usize,
    head_dim: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe {
        make(graph, |g| {
            Ok(g.builder.pages(text(name, "name")?, element_type(dtype)?, [pages, heads, page_len, head_dim]))
        })
    }
}

/// Declares a vector that the graph holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_graph_constant(
    graph: *mut kvern_graph,
    values: *const f32,
    len: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.builder.constant(array(values, len, "values")?))) }
}

/// Declares one number, as [1]. Broadcasting gives it any shape, and takes no memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_graph_number(graph: *mut kvern_graph, value: f32) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.builder.constant(&[value]))) }
}

/// Declares the KVERN_I32 vector 0, 1, 2 and so on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_graph_iota(graph: *mut kvern_graph, len: kvern_dim) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.builder.iota(g.dim(len)?))) }
}

/// Declares the mask [len, len] for kvern_attention that hides later rows from each row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_graph_causal_mask(graph: *mut kvern_graph, len: kvern_dim) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.builder.causal_mask(g.dim(len)?))) }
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
