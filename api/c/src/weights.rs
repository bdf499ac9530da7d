//! Named tensors on the host.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::RwLock;

use kvern::Weights;

use crate::dtype::{element_type, kvern_dtype};
use crate::handle::{change, create, free, handle, read};
use crate::pointers::{Buffer, array, file_path, store, text};
use crate::status::{Failure, Result, kvern_status};

/// Named tensors, which give a graph's weights and parameters their values. Inserting a name again replaces it.
pub struct kvern_weights(pub(crate) RwLock<Weights>);
handle!(kvern_weights, Weights, "weights");

/// Makes an empty collection.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_weights_new(weights: Option<&mut MaybeUninit<*mut kvern_weights>>) -> kvern_status {
    create(weights, || Ok(kvern_weights(RwLock::new(Weights::new()))))
}

/// Maps a .safetensors file, the .json index of several, or else a GGUF file or any of its shards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_weights_load(
    path: *const c_char,
    weights: Option<&mut MaybeUninit<*mut kvern_weights>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    create(weights, || Ok(kvern_weights(RwLock::new(Weights::load(unsafe { file_path(path, "path") }?)?))))
}

/// Saves a .gguf or a .safetensors file. A failure leaves any file at `path` as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_weights_save(
    weights: Option<&kvern_weights>,
    path: *const c_char,
) -> kvern_status {
    // SAFETY: by the header's rules.
    read(weights, |weights| Ok(weights.save(unsafe { file_path(path, "path") }?)?))
}

/// Adds a tensor from `bytes` bytes of `dtype`: plain floats for KVERN_F32, and otherwise as GGUF holds them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_weights_insert(
    weights: *mut kvern_weights,
    name: *const c_char,
    dtype: kvern_dtype,
    shape: *const i64,
    rank: usize,
    data: *const c_void,
    bytes: usize,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        change(weights, |weights| {
            let (shape, data) = (dimensions(shape, rank)?, array(data.cast(), bytes, "data")?);
            Ok(weights.insert_bytes(text(name, "name")?, element_type(dtype)?, shape, data)?)
        })
    }
}

/// Adds a KVERN_F32 tensor drawn evenly from `-bound` to `bound`. The name and the seed choose the values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_weights_insert_uniform(
    weights: *mut kvern_weights,
    name: *const c_char,
    shape: *const i64,
    rank: usize,
    bound: f32,
    seed: u64,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        change(weights, |weights| {
            Ok(weights.insert_uniform(text(name, "name")?, dimensions(shape, rank)?, bound, seed)?)
        })
    }
}

/// Adds a KVERN_F32 tensor drawn from a normal distribution around 0. The name and the seed choose the values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_weights_insert_normal(
    weights: *mut kvern_weights,
    name: *const c_char,
    shape: *const i64,
    rank: usize,
    deviation: f32,
    seed: u64,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        change(weights, |weights| {
            Ok(weights.insert_normal(text(name, "name")?, dimensions(shape, rank)?, deviation, seed)?)
        })
    }
}

/// Rounds, quantises or widens a tensor to another type. Its rows must be whole blocks of that type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_weights_convert(
    weights: *mut kvern_weights,
    name: *const c_char,
    dtype: kvern_dtype,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe { change(weights, |weights| Ok(weights.convert(text(name, "name")?, element_type(dtype)?)?)) }
}

/// Removes a tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_weights_remove(
    weights: *mut kvern_weights,
    name: *const c_char,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe { change(weights, |weights| Ok(weights.remove(text(name, "name")?)?)) }
}

/// Gives the number of tensors.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_weights_len(
    weights: Option<&kvern_weights>,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    read(weights, |weights| store(len, weights.names().len(), "len"))
}

/// Gives the name at `index` in sorted order. `len` counts its NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_weights_name(
    weights: Option<&kvern_weights>,
    index: usize,
    name: *mut c_char,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    read(weights, |weights| {
        let beyond =
            || Failure::argument(format!("there is no tensor {index} among {}", weights.names().len()));
        // SAFETY: by the header's rules.
        unsafe { Buffer::new(name, capacity, len) }?.fill_text(weights.names().nth(index).ok_or_else(beyond)?)
    })
}

/// Gives a tensor's type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_weights_dtype(
    weights: Option<&kvern_weights>,
    name: *const c_char,
    dtype: Option<&mut MaybeUninit<kvern_dtype>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    read(weights, |weights| store(dtype, weights.dtype(unsafe { text(name, "name") }?)?.gguf_id(), "dtype"))
}

/// Gives a tensor's dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_weights_shape(
    weights: Option<&kvern_weights>,
    name: *const c_char,
    shape: *mut i64,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    read(weights, |weights| unsafe {
        Buffer::new(shape, capacity, len)?.fill_shape(weights.shape(text(name, "name")?)?)
    })
}

/// Gives a tensor's elements, decoded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_weights_values(
    weights: Option<&kvern_weights>,
    name: *const c_char,
    values: *mut f32,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    read(weights, |weights| unsafe {
        Buffer::new(values, capacity, len)?.fill(&weights.values(text(name, "name")?)?)
    })
}

/// Frees the collection. Sessions that were made from it go on working.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_weights_free(weights: Option<Box<kvern_weights>>) {
    free(weights);
}

unsafe fn dimensions(shape: *const i64, rank: usize) -> Result<Vec<usize>> {
    // SAFETY: the caller's pointer is null or valid.
    let shape = unsafe { array(shape, rank, "shape") }?;
    let dimensions = shape.iter().map(|&dim| dim.try_into()).collect::<std::result::Result<_, _>>();
    dimensions.map_err(|_| Failure::argument(format!("the shape {shape:?} has a negative dimension")))
}
