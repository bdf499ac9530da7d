//! The forms in which matmuls read their input, and the launch that prepares it.

use kvern_graph::{Graph, View};
use kvern_plan::Matmuls;

use crate::formats::SLICE;
use crate::kernels::team;
use crate::launch::{Launch, Resource};

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Floats,
    /// Two bytes each, for dot products of bytes.
    Digits,
    /// For cooperative matrices.
    Halves,
}

impl Form {
    /// The code that describes it, the type in its array, and the most bytes for a slice.
    fn layout(self) -> (&'static str, &'static str, usize) {
        match self {
            Self::Floats => ("", "vec4f", 128),
            Self::Digits => (wgsl!("activations/digits"), "Activations", 80),
            Self::Halves => (wgsl!("activations/halves"), "vec4u", 80),
        }
    }
}

/// The input of some matmuls.
pub struct Activations<'g> {
    /// Without the rows that repeat.
    rows: View,
    norm: Option<(&'g View, f32)>,
    /// How many tokens in a row have one input, as a row's experts may.
    pub sharers: usize,
    /// Whether it lies in memory as [`Form::Floats`] would.
    pub is_floats: bool,
}

impl<'g> Activations<'g> {
    pub fn of(graph: &Graph, &Matmuls { x, norm, picks, .. }: &Matmuls<'g>) -> Self {
        let sharers = if picks.is_some() && x.strides[1] == 0 { x.shape[1].max() } else { 1 };
        let rows = if sharers > 1 { View { shape: x.shape.with(1, 1), ..x.clone() } } else { x.clone() };
        let is_whole_slices = rows.shape.is_gapless() && rows.shape.columns().max().is_multiple_of(SLICE);
        Self { is_floats: norm.is_none() && is_whole_slices && graph.covers(&rows), rows, norm, sharers }
    }

    /// The launch that puts it in scratch, and the bytes that it takes there. `None` if it needs none.
    pub fn prepare(&self, form: Form) -> Option<(Launch, usize)> {
        if self.is_ready(form) {
            return None;
        }
        let ((code, element, slice_bytes), shape) = (form.layout(), &self.rows.shape);
        let (width, rows) = (shape.columns().max(), &shape[..shape.len() - 1]);
        let launch = Launch::new(team(width), wgsl!("activations/prepare"))
            .code(code)
            .code(match form {
                Form::Floats => wgsl!("activations/put_floats"),
                Form::Digits => wgsl!("activations/put_digits"),
                Form::Halves => wgsl!("activations/put_halves", "common/best"),
            })
            .sizes([("WIDTH", width), ("SLICES", width.div_ceil(SLICE))])
            .constant("NORMED", self.norm.is_some())
            .number("epsilon", self.norm.map_or(0.0, |(_, epsilon)| epsilon))
            .reads(&["x"], [&self.rows])
            .writes_array("prepared", Resource::Scratch(0), element)
            .grid([rows.into()]);
        let launch = match self.norm {
            Some((gains, _)) => launch.reads(&["gain"], [gains]),
            None => launch.code("fn gain(index: u32) -> f32 { return 1.0; }"),
        };
        Some((launch, shape.max_len() / width * width.div_ceil(SLICE) * slice_bytes))
    }

    /// Gives a launch the array `prepared`.
    pub fn read_by(&self, launch: Launch, form: Form) -> Launch {
        let (code, element, _) = form.layout();
        let place = if self.is_ready(form) { Resource::Value(self.rows.value) } else { Resource::Scratch(0) };
        launch.code(code).sizes([("SHARERS", self.sharers)]).reads_array("prepared", place, element)
    }

    fn is_ready(&self, form: Form) -> bool {
        form == Form::Floats && self.is_floats
    }
}
