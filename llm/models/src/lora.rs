//! What a model's weights and graphs know of LoRA adapters.

use std::path::PathBuf;

/// What an adapter adds to one matrix.
#[derive(Clone)]
pub struct LowRank {
    /// The rows of `a`, and the columns of `b`.
    pub rank: usize,
    /// LoRA's alpha over the rank, or what an option makes of that.
    pub scale: f32,
    /// `[rank, inputs]`.
    pub a: Vec<f32>,
    /// `[outputs, rank]`.
    pub b: Vec<f32>,
}

/// A matrix that an adapter can change.
#[derive(Clone, Debug)]
pub struct Matrix {
    /// Its name, without `.weight`.
    pub name: String,
    /// Its rows.
    pub outputs: usize,
    /// Its columns.
    pub inputs: usize,
}

/// An adapter that a model's graphs apply.
#[derive(Clone, Debug)]
pub struct Attached {
    /// What it was called.
    pub name: String,
    /// How much of it applies, unless a prompt says otherwise.
    pub scale: f32,
    /// It tells two with one name apart in the model's fingerprint.
    pub path: PathBuf,
}
