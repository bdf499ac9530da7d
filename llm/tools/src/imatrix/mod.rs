//! Importance matrices: for each column of each weight, the sum of the squares of its inputs over a text.

mod collect;
mod file;
mod legacy;

use std::collections::BTreeMap;
use std::path::Path;

use kvern_files::Metadata;

/// An importance matrix.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Imatrix {
    entries: BTreeMap<String, Entry>,
    /// The names of the texts that it was collected from.
    pub datasets: Vec<String>,
    chunks: u32,
    chunk_len: u32,
}

/// What reached one weight, which is a matrix or a stack of experts.
#[derive(Clone, Debug, Default, PartialEq)]
struct Entry {
    /// A row for each matrix.
    sums: Vec<f32>,
    /// The tokens that each matrix saw.
    counts: Vec<f32>,
}

impl Imatrix {
    /// The number of weights that it knows.
    pub fn weights(&self) -> usize {
        self.entries.len()
    }

    /// A weight's sums, a row for each of its matrices. Only the ratios within a row matter.
    pub fn sums(&self, weight: &str) -> Option<&[f32]> {
        self.entries.get(weight).map(|entry| &*entry.sums)
    }

    /// How many experts' matrices saw no token, and how many there are.
    pub fn idle_experts(&self) -> (usize, usize) {
        let stacks = self.entries.values().filter(|entry| entry.counts.len() > 1);
        let counts = stacks.flat_map(|entry| &entry.counts);
        (counts.clone().filter(|&&count| count == 0.0).count(), counts.count())
    }

    /// Records in a model's keys that this matrix, from `file`, guided its quantisation.
    pub(crate) fn describe(&self, file: &str, metadata: &mut Metadata) {
        // A model is often published, and its maker's folders should not be.
        let last_part = |path: &str| Path::new(path).file_name().unwrap_or_default().display().to_string();
        metadata.insert("quantize.imatrix.file", last_part(file));
        metadata.insert("quantize.imatrix.dataset", last_part(self.datasets.first().map_or("", |name| name)));
        metadata.insert("quantize.imatrix.entries_count", self.entries.len() as u32);
        metadata.insert("quantize.imatrix.chunks_count", self.chunks);
    }
}
