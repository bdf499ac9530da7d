//! Shapes in NumPy order, whose dimensions may depend on counts that are known only at run time.

use std::fmt;
use std::ops::{Deref, Mul};

/// The most axes a tensor may have.
pub const MAX_RANK: usize = 6;

/// A number that is given with each run, such as the tokens in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Count {
    pub(crate) index: usize,
    /// What errors call it.
    pub name: &'static str,
    /// The largest value a run may give it.
    pub max: usize,
}

/// The length of an axis: a constant, or a multiple of a [`Count`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim {
    factor: usize,
    pub(crate) count: Option<Count>,
}

impl Dim {
    /// The length, unless it depends on a count.
    pub fn constant(self) -> Option<usize> {
        self.count.is_none().then_some(self.factor)
    }

    /// The greatest length in any run.
    pub fn max(self) -> usize {
        self.factor.saturating_mul(self.count.map_or(1, |count| count.max))
    }

    /// The constant that the length is a multiple of, and the place of its count among the graph's.
    #[doc(hidden)]
    pub fn parts(self) -> (usize, Option<usize>) {
        (self.factor, self.count.map(|count| count.index))
    }

    /// The length in a run with these values of the graph's counts.
    #[doc(hidden)]
    pub fn at(self, counts: &[usize]) -> usize {
        self.factor * self.count.map_or(1, |count| counts[count.index])
    }
}

impl From<usize> for Dim {
    fn from(factor: usize) -> Self {
        Self { factor, count: None }
    }
}

impl From<Count> for Dim {
    fn from(count: Count) -> Self {
        count * 1
    }
}

impl Mul<usize> for Count {
    type Output = Dim;

    fn mul(self, factor: usize) -> Dim {
        Dim { factor, count: Some(self) }
    }
}

impl Mul<usize> for Dim {
    type Output = Dim;

    fn mul(self, factor: usize) -> Dim {
        Dim { factor: self.factor.saturating_mul(factor), ..self }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.factor, self.count) {
            (factor, None) => write!(f, "{factor}"),
            (1, Some(count)) => write!(f, "{}", count.name),
            (factor, Some(count)) => write!(f, "{factor}*{}", count.name),
        }
    }
}

/// A list of [`Dim`]s, made from an array, a slice or a tuple such as `(tokens, 64)`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape(pub(crate) Vec<Dim>);

impl Shape {
    /// The number of elements when every count is at its maximum.
    pub fn max_len(&self) -> usize {
        self.iter().fold(1, |len, dim| len.saturating_mul(dim.max()))
    }

    /// The number of elements in a run with these counts.
    #[doc(hidden)]
    pub fn len_at(&self, counts: &[usize]) -> usize {
        self.iter().map(|dim| dim.at(counts)).product()
    }

    /// Row-major strides. They come from the maxima, so addresses never depend on the counts.
    #[doc(hidden)]
    pub fn strides(&self) -> Vec<usize> {
        (1..=self.len()).map(|inner| Shape::from(&self[inner..]).max_len()).collect()
    }

    /// Whether only the first axis depends on a count, so that a run's elements have no gaps.
    #[doc(hidden)]
    pub fn is_gapless(&self) -> bool {
        self.iter().skip(1).all(|dim| dim.count.is_none())
    }

    /// Whether both shapes are gapless and have equally many elements in every run.
    pub(crate) fn holds_as_many_as(&self, other: &Shape) -> bool {
        let count = |shape: &Shape| shape.first().and_then(|dim| dim.count);
        self.is_gapless()
            && other.is_gapless()
            && count(self) == count(other)
            && self.max_len() == other.max_len()
    }

    /// Whether no axis depends on a count.
    pub(crate) fn is_constant(&self) -> bool {
        self.iter().all(|dim| dim.count.is_none())
    }

    /// The length of the last axis.
    #[doc(hidden)]
    pub fn columns(&self) -> Dim {
        self[self.len() - 1]
    }

    /// The number of elements in a gapless shape.
    pub(crate) fn flat(&self) -> Dim {
        self[0] * Shape::from(&self[1..]).max_len()
    }

    /// The axes before the last `dropped`, followed by these.
    pub(crate) fn ending(&self, dropped: usize, dims: &[Dim]) -> Shape {
        Shape([&self[..self.len() - dropped], dims].concat())
    }

    /// This shape with another length on one axis.
    #[doc(hidden)]
    pub fn with(&self, axis: usize, dim: impl Into<Dim>) -> Shape {
        let mut shape = self.clone();
        shape.0[axis] = dim.into();
        shape
    }

    /// The shape that NumPy broadcasting gives two operands.
    pub(crate) fn broadcast(&self, other: &Shape) -> Option<Shape> {
        let (mut longer, shorter) =
            if self.len() >= other.len() { (self.clone(), other) } else { (other.clone(), self) };
        for (long, &short) in longer.0.iter_mut().rev().zip(shorter.iter().rev()) {
            if long.constant() == Some(1) {
                *long = short;
            } else if *long != short && short.constant() != Some(1) {
                return None;
            }
        }
        Some(longer)
    }
}

impl Deref for Shape {
    type Target = [Dim];

    fn deref(&self) -> &[Dim] {
        &self.0
    }
}

impl<D: Into<Dim> + Copy> From<&[D]> for Shape {
    fn from(dims: &[D]) -> Self {
        Self(dims.iter().map(|&dim| dim.into()).collect())
    }
}

impl<D: Into<Dim> + Copy, const RANK: usize> From<[D; RANK]> for Shape {
    fn from(dims: [D; RANK]) -> Self {
        dims.as_slice().into()
    }
}

macro_rules! shape_from_tuple {
    ($($dim:ident: $kind:ident),*) => {
        impl<$($kind: Into<Dim>),*> From<($($kind),*)> for Shape {
            fn from(($($dim),*): ($($kind),*)) -> Self {
                Self(vec![$($dim.into()),*])
            }
        }
    };
}
shape_from_tuple!(a: A, b: B);
shape_from_tuple!(a: A, b: B, c: C);
shape_from_tuple!(a: A, b: B, c: C, d: D);
shape_from_tuple!(a: A, b: B, c: C, d: D, e: E);
shape_from_tuple!(a: A, b: B, c: C, d: D, e: E, f: F);

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))
    }
}
