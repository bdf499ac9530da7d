//! Lengths that depend on a run's counts, which both the host and a shader can work out.

use std::ops::Mul;

use kvern_graph::{Dim, Shape};

/// A constant times some counts, over a divisor and rounded up.
#[derive(Clone, Debug)]
pub struct Len {
    factor: usize,
    counts: Vec<usize>,
    divisor: usize,
}

impl Len {
    /// The count at this place in a run's list.
    pub fn count(index: usize) -> Self {
        Self { counts: vec![index], ..1.into() }
    }

    /// How many parts of this length it takes.
    pub fn per(self, part: usize) -> Self {
        Self { divisor: self.divisor * part, ..self }
    }

    pub fn at(&self, counts: &[usize]) -> usize {
        self.counts.iter().fold(self.factor, |len, &count| len * counts[count]).div_ceil(self.divisor)
    }

    pub fn wgsl(&self) -> String {
        let counts = self.counts.iter().map(|count| format!(" * counts[{}][{}]", count / 4, count % 4));
        let product = format!("{}u{}", self.factor, counts.collect::<String>());
        if self.divisor == 1 {
            product
        } else {
            format!("({product} + {}u) / {}u", self.divisor - 1, self.divisor)
        }
    }
}

impl Mul<usize> for Len {
    type Output = Self;

    fn mul(self, factor: usize) -> Self {
        Self { factor: self.factor * factor, ..self }
    }
}

impl From<usize> for Len {
    fn from(factor: usize) -> Self {
        Self { factor, counts: Vec::new(), divisor: 1 }
    }
}

/// The product of some dimensions.
impl From<&[Dim]> for Len {
    fn from(dims: &[Dim]) -> Self {
        let parts = dims.iter().map(|dim| dim.parts());
        let counts = parts.clone().filter_map(|(_, count)| count).collect();
        Self { factor: parts.map(|(factor, _)| factor).product(), counts, divisor: 1 }
    }
}

impl From<&Shape> for Len {
    fn from(shape: &Shape) -> Self {
        shape[..].into()
    }
}

impl From<Dim> for Len {
    fn from(dim: Dim) -> Self {
        [dim][..].into()
    }
}
