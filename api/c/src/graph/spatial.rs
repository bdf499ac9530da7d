//! Convolutions and pools.

use kvern::Sliding;

use super::draft::make;
use super::kinds::{kvern_pool_kind, pool};
use super::{kvern_graph, kvern_tensor};

/// How a window moves over planes, [batch, channel, height, width]. Each field is for the height and then the
/// width. A stride or dilation of 0 stands for 1, and a NULL kvern_sliding for one of zeros.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct kvern_sliding {
    /// The distance from one position of the window to the next.
    pub stride: [usize; 2],
    /// How far the window may reach beyond each edge.
    pub padding: [usize; 2],
    /// The distance between the elements that the window covers.
    pub dilation: [usize; 2],
}

fn movement(sliding: Option<&kvern_sliding>) -> Sliding<2> {
    let kvern_sliding { stride, padding, dilation } = sliding.copied().unwrap_or_default();
    let [stride, dilation] = [stride, dilation].map(|steps| steps.map(|step| step.max(1)));
    Sliding::new().stride(stride).padding(padding).dilation(dilation)
}

/// The convolution of `x` [batch, in, length] with `weight` [out, in / groups, taps], as PyTorch's conv1d.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_conv1d(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    weight: kvern_tensor,
    stride: usize,
    padding: usize,
    dilation: usize,
    groups: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe {
        make(graph, |g| {
            let sliding = Sliding::new().stride([stride]).padding([padding]).dilation([dilation]);
            Ok(g.tensor(x)?.conv1d(g.tensor(weight)?, sliding, groups))
        })
    }
}

/// The convolution of planes with `weight` [out, in / groups, height, width], as PyTorch's conv2d.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_conv2d(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    weight: kvern_tensor,
    sliding: Option<&kvern_sliding>,
    groups: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.conv2d(g.tensor(weight)?, movement(sliding), groups))) }
}

/// What a window of `height` by `width` covers at each position on planes, with zeros for padding:
/// [batch, channel, tap row, tap column, position row, position column].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_im2col(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    height: usize,
    width: usize,
    sliding: Option<&kvern_sliding>,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.im2col([height, width], movement(sliding)))) }
}

/// Planes of `height` by `width` that sum `patches` where kvern_im2col would have taken them from.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_col2im(
    graph: *mut kvern_graph,
    patches: kvern_tensor,
    height: usize,
    width: usize,
    sliding: Option<&kvern_sliding>,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(patches)?.col2im([height, width], movement(sliding)))) }
}

/// A fold under a window of `height` by `width` at each position on planes. The default stride is 1 here too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_pool(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    kind: kvern_pool_kind,
    height: usize,
    width: usize,
    sliding: Option<&kvern_sliding>,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| pool(g.tensor(x)?, kind, [height, width], movement(sliding))) }
}
