//! Running a graph, with everything given by name.

use std::collections::HashMap;
use std::fmt;

use kvern_files::{DeviceCopies, StoredTensor, TensorSource};
use kvern_graph::{Origin, StateKind};
use kvern_plan::Input;

use crate::{DType, Device, Error, Graph, Profile, Result, Weights};

/// The counts and data of one run. Each of the graph's must be given once, in any order.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Inputs<'a> {
    counts: Vec<(&'a str, usize)>,
    data: Vec<(&'a str, Input<'a>)>,
}

impl<'a> Inputs<'a> {
    /// Nothing, which is all that a graph without counts or inputs needs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a count.
    pub fn count(mut self, name: &'a str, value: usize) -> Self {
        self.counts.push((name, value));
        self
    }

    /// Gives an `F32` input, in row-major order.
    pub fn values(mut self, name: &'a str, values: &'a [f32]) -> Self {
        self.data.push((name, Input::F32(values)));
        self
    }

    /// Gives an `I32` input, in row-major order.
    pub fn indices(mut self, name: &'a str, indices: &'a [i32]) -> Self {
        self.data.push((name, Input::I32(indices)));
        self
    }
}

/// A graph loaded on a device, with its weights and the state that lasts from run to run.
///
/// ```
/// use kvern::{Builder, DType, Device, Inputs, Session, Weights};
///
/// let g = Builder::new();
/// let x = g.input("x", DType::F32, [g.count("len", 100)]);
/// g.output("y", x * x + 1.0);
///
/// let mut session = Session::new(&Device::new()?, g.finish()?, &Weights::new())?;
/// session.run(&Inputs::new().count("len", 3).values("x", &[1.0, 2.0, 3.0]))?;
/// assert_eq!(session.output("y")?, [2.0, 5.0, 10.0]);
/// # Ok::<(), kvern::Error>(())
/// ```
pub struct Session {
    inner: kvern_plan::Session,
    /// The names of the graph's inputs, in order of declaration.
    inputs: Vec<String>,
    /// The counts of the latest run, once there has been one.
    counts: Option<Vec<usize>>,
}

impl Session {
    /// Plans `graph` and loads what it names from `weights`, which may then be dropped.
    ///
    /// A tensor must have the shape and type that the graph declares, except that `F32` takes any type
    /// of value. Sessions that one device loads from the same `weights`, or from clones that neither has changed,
    /// share one copy of each weight. Parameters and variables are their own.
    pub fn new(device: &Device, graph: Graph, weights: &Weights) -> Result<Self> {
        let inputs = graph.inputs().map(|id| graph[id].name.clone()).collect();
        let source = Source { tensors: tensors(&graph, weights)?, copies: &weights.copies };
        let inner = kvern_plan::Session::new(&*device.backend, graph, &source).map_err(Error::running)?;
        Ok(Self { inner, inputs, counts: None })
    }

    /// Runs the graph. A call with wrong names, sizes or indices changes nothing.
    pub fn run(&mut self, inputs: &Inputs) -> Result<()> {
        let counts = self.inner.graph().counts().iter().map(|count| count.name);
        let counts = in_order("count", counts, &inputs.counts)?;
        let data = in_order("input", self.inputs.iter().map(String::as_str), &inputs.data)?;
        self.inner.submit(&counts, &data).map_err(Error::running)?;
        self.counts = Some(counts);
        Ok(())
    }

    /// An `F32` output of the latest run, in row-major order.
    pub fn output(&mut self, name: &str) -> Result<&[f32]> {
        self.inner.output(name).map_err(Error::running)
    }

    /// An `I32` output of the latest run, in row-major order.
    pub fn output_indices(&mut self, name: &str) -> Result<&[i32]> {
        self.inner.output_indices(name).map_err(Error::running)
    }

    /// An output's dimensions in the latest run.
    pub fn output_shape(&self, name: &str) -> Result<Vec<usize>> {
        let graph = self.inner.graph();
        let found = graph.outputs().iter().find(|(known, _)| known == name);
        let &(_, id) = found.ok_or_else(|| Error::argument(format!("the graph has no output {name}")))?;
        let counts = self.counts.as_ref().ok_or_else(|| Error::argument("nothing has run yet"))?;
        Ok(graph[id].shape.iter().map(|dim| dim.at(counts)).collect())
    }

    /// What a parameter or a variable holds now.
    pub fn state(&mut self, name: &str) -> Result<&[f32]> {
        self.inner.state(name).map_err(Error::running)
    }

    /// A copy of the parameters, to save or to load into another graph.
    pub fn parameters(&mut self) -> Result<Weights> {
        self.copy_state(&[StateKind::Parameter])
    }

    /// A copy of the parameters and the variables, such as an optimizer's, from which training can resume.
    pub fn snapshot(&mut self) -> Result<Weights> {
        self.copy_state(&[StateKind::Parameter, StateKind::Variable])
    }

    /// Sets whether a run fails at the first result that is NaN or infinite, with an error that locates it.
    ///
    /// The checks start on in debug builds and off in release builds, unless `KVERN_CHECK_NAN` is 1 or 0.
    pub fn check_numbers(&mut self, on: bool) {
        self.inner.diagnostics().check_numbers = on;
    }

    /// Records later runs in `profile`, or with `None` stops recording.
    pub fn profile(&mut self, profile: Option<&Profile>) {
        self.inner.diagnostics().profile = profile.map(|profile| profile.0.clone());
    }

    /// The graph in Graphviz's DOT language.
    pub fn graphviz(&self) -> String {
        kvern_plan::graphviz(self.inner.graph())
    }

    fn copy_state(&mut self, kinds: &[StateKind]) -> Result<Weights> {
        let graph = self.inner.graph();
        let wanted = graph.states().filter(|(_, kind)| kinds.contains(kind));
        let mut weights = Weights::new();
        for value in wanted.map(|(id, _)| graph[id].clone()).collect::<Vec<_>>() {
            let shape: Vec<usize> = value.shape.iter().map(|dim| dim.max()).collect();
            weights.insert(&value.name, shape, self.state(&value.name)?)?;
        }
        Ok(weights)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("inputs", &self.inputs).finish_non_exhaustive()
    }
}

/// What one graph needs of some [`Weights`].
struct Source<'a> {
    tensors: HashMap<String, StoredTensor>,
    copies: &'a DeviceCopies,
}

impl TensorSource for Source<'_> {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        self.tensors.tensor(name)
    }

    fn device_copies(&self) -> Option<&DeviceCopies> {
        Some(self.copies)
    }
}

/// The tensors that a graph names, widened where it wants `F32`. The back end reports any that are missing.
fn tensors(graph: &Graph, weights: &Weights) -> Result<HashMap<String, StoredTensor>> {
    let mut source = HashMap::new();
    for (id, value) in graph.values() {
        let is_loaded =
            matches!(value.origin, Origin::Weight | Origin::State { .. }) && graph.owner(id) == id;
        if is_loaded && weights.contains(&value.name) {
            let mut tensor = weights.stored(&value.name)?;
            if value.dtype == DType::F32 && !matches!(tensor.dtype, DType::F32 | DType::I32) {
                tensor.data = DType::F32.encode_to_vec(&tensor.dtype.decode_to_vec(&tensor.data)).into();
                tensor.dtype = DType::F32;
            }
            source.insert(value.name.clone(), tensor);
        }
    }
    Ok(source)
}

/// What was given for each declared name.
fn in_order<'n, T: Copy>(
    kind: &str,
    declared: impl Iterator<Item = &'n str> + Clone,
    given: &[(&str, T)],
) -> Result<Vec<T>> {
    if let Some((stray, _)) = given.iter().find(|(name, _)| declared.clone().all(|known| known != *name)) {
        let known: Vec<_> = declared.collect();
        return Err(Error::argument(format!("the graph has no {kind} {stray}, only {known:?}")));
    }
    let find = |name| {
        let mut matches = given.iter().filter(|pair| pair.0 == name);
        match (matches.next(), matches.next()) {
            (Some(&(_, value)), None) => Ok(value),
            (None, _) => Err(Error::argument(format!("the {kind} {name} was not given"))),
            _ => Err(Error::argument(format!("the {kind} {name} was given twice"))),
        }
    };
    declared.map(find).collect()
}
