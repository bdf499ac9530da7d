//! Running graphs.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::RwLock;

use kvern::{DType, Inputs, Session, Weights};

use crate::device::kvern_device;
use crate::dtype::{element_type, kvern_dtype};
use crate::graph::kvern_graph;
use crate::handle::{borrow, borrow_mut, change, create, free, handle, read};
use crate::pointers::{Buffer, array, given, text};
use crate::status::{Failure, Result, kvern_status};
use crate::weights::kvern_weights;

/// A graph loaded on a device, with its weights and the state that lasts from run to run.
pub struct kvern_session(RwLock<Session>);
handle!(kvern_session, Session, "session");

/// The value of a count in one run.
#[repr(C)]
pub struct kvern_count {
    pub name: *const c_char,
    pub value: usize,
}

/// The data of an input in one run.
#[repr(C)]
pub struct kvern_input {
    pub name: *const c_char,
    /// KVERN_F32 or KVERN_I32.
    pub dtype: kvern_dtype,
    pub data: *const c_void,
    /// The number of elements.
    pub len: usize,
}

/// Finishes `graph`, plans it and loads what it names from `weights`, which may be NULL if it names nothing.
///
/// A tensor must have the shape and type that the graph declares, except that KVERN_F32 takes any type of value.
/// The graph can serve further sessions, but can no longer be added to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_session_new(
    device: Option<&kvern_device>,
    graph: *mut kvern_graph,
    weights: Option<&kvern_weights>,
    session: Option<&mut MaybeUninit<*mut kvern_session>>,
) -> kvern_status {
    create(session, || {
        let device = &given(device, "device")?.device;
        let weights = if weights.is_some() { borrow(weights)?.clone() } else { Weights::new() };
        // SAFETY: by the header's rules.
        let graph = unsafe { borrow_mut(graph) }?.finish()?;
        Ok(kvern_session(RwLock::new(Session::new(device, graph, &weights)?)))
    })
}

/// Runs the graph with each of its counts and inputs, in any order. Wrong names, sizes or indices change nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_session_run(
    session: *mut kvern_session,
    counts: *const kvern_count,
    counts_len: usize,
    inputs: *const kvern_input,
    inputs_len: usize,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        change(session, |session| {
            let named = gather(array(counts, counts_len, "counts")?, array(inputs, inputs_len, "inputs")?)?;
            Ok(session.run(&named)?)
        })
    }
}

/// Gives a KVERN_F32 output of the latest run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_session_output(
    session: *mut kvern_session,
    name: *const c_char,
    values: *mut f32,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        change(session, |session| {
            Buffer::new(values, capacity, len)?.fill(session.output(text(name, "name")?)?)
        })
    }
}

/// Gives a KVERN_I32 output of the latest run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_session_output_indices(
    session: *mut kvern_session,
    name: *const c_char,
    indices: *mut i32,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        change(session, |session| {
            Buffer::new(indices, capacity, len)?.fill(session.output_indices(text(name, "name")?)?)
        })
    }
}

/// Gives an output's dimensions in the latest run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_session_output_shape(
    session: Option<&kvern_session>,
    name: *const c_char,
    shape: *mut i64,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    read(session, |session| unsafe {
        Buffer::new(shape, capacity, len)?.fill_shape(&session.output_shape(text(name, "name")?)?)
    })
}

/// Gives what a parameter or a variable holds now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_session_state(
    session: *mut kvern_session,
    name: *const c_char,
    values: *mut f32,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        change(session, |session| {
            Buffer::new(values, capacity, len)?.fill(session.state(text(name, "name")?)?)
        })
    }
}

/// Copies the parameters, to save or to load into another graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_session_parameters(
    session: *mut kvern_session,
    weights: Option<&mut MaybeUninit<*mut kvern_weights>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    create(weights, || Ok(kvern_weights(RwLock::new(unsafe { borrow_mut(session) }?.parameters()?))))
}

/// Copies the parameters and the variables, such as an optimizer's, from which training can resume.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_session_snapshot(
    session: *mut kvern_session,
    weights: Option<&mut MaybeUninit<*mut kvern_weights>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    create(weights, || Ok(kvern_weights(RwLock::new(unsafe { borrow_mut(session) }?.snapshot()?))))
}

/// Frees the session.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_session_free(session: Option<Box<kvern_session>>) {
    free(session);
}

/// The pointers in the elements must be null or valid.
unsafe fn gather<'a>(counts: &'a [kvern_count], inputs: &'a [kvern_input]) -> Result<Inputs<'a>> {
    let mut named = Inputs::new();
    // SAFETY: the contract is the same.
    unsafe {
        for count in counts {
            named = named.count(text(count.name, "a count's name")?, count.value);
        }
        for &kvern_input { name, dtype, data, len } in inputs {
            let name = text(name, "an input's name")?;
            named = match element_type(dtype)? {
                DType::F32 => named.values(name, array(data.cast(), len, name)?),
                DType::I32 => named.indices(name, array(data.cast(), len, name)?),
                other => {
                    return Err(Failure::argument(format!("the input {name} is {other}, not F32 or I32")));
                }
            };
        }
    }
    Ok(named)
}
