//! Windows that slide over planes, `[batch, channel, height, width]`, and the convolutions built on them.

use std::ops::Range;

use crate::builder::require;
use crate::{Op, Pooling, Shape, Tensor};

/// No size, stride, padding or dilation may reach this, so that positions cannot overflow.
const LIMIT: usize = 1 << 24;

/// How a window moves along one or two axes. By default it has a stride and dilation of 1, and no padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Sliding<const AXES: usize> {
    stride: [usize; AXES],
    padding: [usize; AXES],
    dilation: [usize; AXES],
}

impl<const AXES: usize> Default for Sliding<AXES> {
    fn default() -> Self {
        Self { stride: [1; AXES], padding: [0; AXES], dilation: [1; AXES] }
    }
}

impl<const AXES: usize> Sliding<AXES> {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the distance from one position of the window to the next.
    pub fn stride(self, stride: [usize; AXES]) -> Self {
        Self { stride, ..self }
    }

    /// Sets how far the window may reach beyond each edge.
    pub fn padding(self, padding: [usize; AXES]) -> Self {
        Self { padding, ..self }
    }

    /// Sets the distance between the elements that the window covers.
    pub fn dilation(self, dilation: [usize; AXES]) -> Self {
        Self { dilation, ..self }
    }
}

/// A window on planes of a known size. Each field is for the height and then the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The elements of a plane.
    pub plane: [usize; 2],
    /// The elements that the window covers, which are its *taps*.
    pub size: [usize; 2],
    /// The positions that it takes.
    pub positions: [usize; 2],
    pub(crate) sliding: Sliding<2>,
}

impl Window {
    fn new(plane: [usize; 2], size: [usize; 2], sliding: Sliding<2>) -> Result<Self, String> {
        let Sliding { stride, padding, dilation } = sliding;
        let steps = [size, stride, dilation].into_iter().flatten().all(|step| (1..LIMIT).contains(&step));
        let valid = steps && padding.iter().all(|&len| len < LIMIT);
        require!(valid, "a window of {size:?} with {sliding:?} has a zero or too large a step");
        let elements = plane[0].max(1).saturating_mul(plane[1].max(1));
        require!(i32::try_from(elements).is_ok(), "a plane of {plane:?} has 2³¹ elements or more");
        let positions = [0, 1].map(|axis| {
            let room = (plane[axis] + 2 * padding[axis]).checked_sub(dilation[axis] * (size[axis] - 1) + 1);
            room.map_or(0, |room| room / stride[axis] + 1)
        });
        require!(!positions.contains(&0), "a window of {size:?} with {sliding:?} does not fit in {plane:?}");
        Ok(Self { plane, size, positions, sliding })
    }

    /// The distance between positions on an axis.
    #[inline]
    pub fn stride(&self, axis: usize) -> usize {
        self.sliding.stride[axis]
    }

    /// The stride, the padding and the dilation.
    pub fn steps(&self) -> [[usize; 2]; 3] {
        [self.sliding.stride, self.sliding.padding, self.sliding.dilation]
    }

    /// The element that a tap covers at a position, unless that is padding.
    #[inline]
    pub fn covered(&self, axis: usize, position: usize, tap: usize) -> Option<usize> {
        let padded = position * self.stride(axis) + tap * self.sliding.dilation[axis];
        padded.checked_sub(self.sliding.padding[axis]).filter(|&element| element < self.plane[axis])
    }

    /// The positions at which a tap covers no padding.
    #[inline]
    pub fn inside(&self, axis: usize, tap: usize) -> Range<usize> {
        let (padding, reach) = (self.sliding.padding[axis], tap * self.sliding.dilation[axis]);
        let [start, end] = [padding, padding + self.plane[axis]]
            .map(|edge| edge.saturating_sub(reach).div_ceil(self.stride(axis)).min(self.positions[axis]));
        start..end
    }

    /// The shape that `im2col` gives these planes.
    pub(crate) fn patches(&self, planes: &Shape) -> Shape {
        planes.ending(2, &Shape::from([self.size, self.positions].as_flattened()))
    }
}

impl Tensor<'_> {
    /// The convolution of `[batch, in, length]` with `[out, in / groups, taps]`, as PyTorch's `conv1d`.
    #[track_caller]
    pub fn conv1d(self, weight: Self, sliding: Sliding<1>, groups: usize) -> Self {
        self.builder.attempt("conv1d", || {
            let (x, w) = (self.shape(), weight.shape());
            require!(x.len() == 3 && w.len() == 3, "{x} and the weight {w} do not both have three axes");
            let Sliding { stride: [stride], padding: [padding], dilation: [dilation] } = sliding;
            let flat = Sliding { stride: [1, stride], padding: [0, padding], dilation: [1, dilation] };
            Ok(self.unsqueeze(2).conv2d(weight.unsqueeze(2), flat, groups).squeeze(2))
        })
    }

    /// The convolution of these planes with `[out, in / groups, height, width]`, as PyTorch's `conv2d`.
    #[track_caller]
    pub fn conv2d(self, weight: Self, sliding: Sliding<2>, groups: usize) -> Self {
        self.builder.attempt("conv2d", || {
            let (x, w) = (self.shape(), weight.shape());
            let fits = w.len() == 4 && w.is_constant() && x.get(1) == Some(&(w[1] * groups));
            require!(
                fits && w[0].max().is_multiple_of(groups),
                "{x} does not fit the weight {w} in {groups} groups"
            );
            let [outputs, inputs, height, width] = [0, 1, 2, 3].map(|axis| w[axis].max());
            let [rows, columns] = self.window([height, width], sliding)?.positions;
            let taps = inputs * height * width;
            let patches = self.im2col([height, width], sliding).reshape((
                x[0],
                groups,
                taps,
                rows.saturating_mul(columns),
            ));
            Ok(weight
                .reshape([groups, outputs / groups, taps])
                .matmul(patches)
                .reshape((x[0], outputs, rows, columns)))
        })
    }

    /// What a window of `size` covers at each position, with zeros for padding:
    /// `[batch, channel, tap row, tap column, position row, position column]`.
    #[track_caller]
    pub fn im2col(self, size: [usize; 2], sliding: Sliding<2>) -> Self {
        self.builder.attempt("im2col", || {
            let window = self.window(size, sliding)?;
            self.builder.compute(Op::Im2col(window), &[self.dense()], window.patches(&self.shape()))
        })
    }

    /// Planes of size `plane` that sum these patches where [`im2col`](Self::im2col) would have taken them from.
    #[track_caller]
    pub fn col2im(self, plane: [usize; 2], sliding: Sliding<2>) -> Self {
        self.builder.attempt("col2im", || {
            let patches = self.shape();
            require!(patches.len() == 6 && patches.is_gapless(), "{patches} are not patches");
            let window = Window::new(plane, [patches[2].max(), patches[3].max()], sliding)?;
            let planes = patches.ending(4, &Shape::from(plane));
            require!(window.patches(&planes) == patches, "{patches} are not the patches of {planes}");
            self.builder.compute(Op::Col2im(window), &[self.dense()], planes)
        })
    }

    /// The largest element under a window of `size` at each position. Padding never wins.
    #[track_caller]
    pub fn max_pool(self, size: [usize; 2], sliding: Sliding<2>) -> Self {
        self.pool(Pooling::Max, size, sliding)
    }

    /// The mean under a window of `size` at each position. Padding counts as zeros.
    #[track_caller]
    pub fn average_pool(self, size: [usize; 2], sliding: Sliding<2>) -> Self {
        self.pool(Pooling::Average, size, sliding)
    }

    #[track_caller]
    fn pool(self, kind: Pooling, size: [usize; 2], sliding: Sliding<2>) -> Self {
        self.builder.attempt(kind.name(), || {
            let window = self.window(size, sliding)?;
            let shape = self.shape().ending(2, &Shape::from(window.positions));
            self.builder.compute(Op::Pool(kind, window), &[self.dense()], shape)
        })
    }

    fn window(self, size: [usize; 2], sliding: Sliding<2>) -> Result<Window, String> {
        let shape = self.shape();
        require!(shape.len() == 4 && shape.is_gapless(), "{shape} is not [batch, channel, height, width]");
        Window::new([shape[2].max(), shape[3].max()], size, sliding)
    }
}
