//! Memory that belongs to one thread.

use std::array;

use crate::simd::LANES;

/// Grows to the most that a task has needed, so that steady work allocates nothing.
#[derive(Default)]
pub struct Workspace(Vec<f32>);

impl Workspace {
    /// Buffers of these lengths, each starting on a cache line. They hold whatever was left in them.
    pub fn buffers<const N: usize>(&mut self, lens: [usize; N]) -> [&mut [f32]; N] {
        let padded = lens.map(|len| len.next_multiple_of(LANES));
        let wanted = padded.iter().sum::<usize>() + LANES;
        if self.0.len() < wanted {
            self.0.resize(wanted, 0.0);
        }
        let misalignment = self.0.as_ptr().addr() / size_of::<f32>() % LANES;
        let mut rest = &mut self.0[LANES - misalignment..];
        array::from_fn(|index| &mut rest.split_off_mut(..padded[index]).expect("it has grown")[..lens[index]])
    }
}
