//! A small graph with seeded weights and inputs.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use fastrand::Rng;
use kvern_files::StoredTensor;
use kvern_graph::{Builder, Count, Graph, Shape, Tensor};
use kvern_plan::{Backend, Error, Input, Session};
use kvern_quant::DType;

const OUTPUT: &str = "result";

enum Elements {
    Floats(Vec<f32>),
    Indices(Vec<i32>),
}

#[derive(Default)]
struct Data {
    weights: HashMap<String, StoredTensor>,
    counts: Vec<usize>,
    inputs: Vec<Elements>,
}

pub struct Sample {
    pub graph: Graph,
    data: Data,
}

/// Declares the sources of a [`Sample`] and makes up their elements.
pub struct Draft {
    pub builder: Builder,
    rng: RefCell<Rng>,
    data: RefCell<Data>,
    names: Cell<usize>,
}

impl Sample {
    pub fn new(build: impl FnOnce(&Draft) -> Tensor<'_>) -> Result<Self, Error> {
        let draft = Draft {
            builder: Builder::new(),
            rng: Rng::with_seed(1).into(),
            data: RefCell::default(),
            names: 0.into(),
        };
        draft.builder.output(OUTPUT, build(&draft).float());
        Ok(Self { graph: draft.builder.finish()?, data: draft.data.into_inner() })
    }

    pub fn load(&self, backend: &dyn Backend) -> Result<Session, Error> {
        let mut session = Session::new(backend, self.graph.clone(), &self.data.weights)?;
        // Some cases hold NaN where no kernel should look.
        session.diagnostics().check_numbers = false;
        Ok(session)
    }

    pub fn run<'s>(&self, session: &'s mut Session) -> Result<&'s [f32], Error> {
        let inputs = self.data.inputs.iter().map(|input| match input {
            Elements::Floats(elements) => Input::F32(elements),
            Elements::Indices(elements) => Input::I32(elements),
        });
        session.submit(&self.data.counts, &inputs.collect::<Vec<_>>())?;
        session.output(OUTPUT)
    }
}

impl Draft {
    /// A count that has this value in the run, and a greater maximum.
    pub fn count(&self, value: usize) -> Count {
        self.data.borrow_mut().counts.push(value);
        self.builder.count("count", value + 3)
    }

    /// A number from −1 to 1.
    pub fn random(&self) -> f32 {
        self.rng.borrow_mut().f32() * 2.0 - 1.0
    }

    pub fn shuffled(&self, len: usize) -> Vec<i32> {
        let mut order: Vec<i32> = (0..len as i32).collect();
        self.rng.borrow_mut().shuffle(&mut order);
        order
    }

    /// An input whose elements are a function of their position.
    pub fn floats(&self, shape: impl Into<Shape>, element: impl FnMut(usize) -> f32) -> Tensor<'_> {
        let shape = shape.into();
        let len = shape.len_at(&self.data.borrow().counts);
        self.data.borrow_mut().inputs.push(Elements::Floats((0..len).map(element).collect()));
        self.builder.input(&self.name(), DType::F32, shape)
    }

    /// An input of numbers from −4 to 4.
    pub fn noise(&self, shape: impl Into<Shape>) -> Tensor<'_> {
        self.floats(shape, |_| 4.0 * self.random())
    }

    /// An input that loses nothing when it is rounded to ±127 in blocks of 16, 32 or 256.
    pub fn roundable(&self, rows: Count, width: usize) -> Tensor<'_> {
        self.floats((rows, width), |at| self.roundable_at(at / width, at % width))
    }

    /// The same with a few values that are far larger, and would wipe out their blocks if they set the scale.
    pub fn with_outliers(&self, rows: Count, width: usize) -> Tensor<'_> {
        self.floats((rows, width), |at| {
            let (row, column) = (at / width, at % width);
            let is_outlier = at % 97 == 5 && column % 16 != row % 16 && row % 5 != 4;
            if is_outlier { 127.0_f32.copysign(self.random()) } else { self.roundable_at(row, column) }
        })
    }

    fn roundable_at(&self, row: usize, column: usize) -> f32 {
        // The rest are small beside the peak, and its neighbour 0, since a back end may bound their sums too.
        // Were they smaller still, the peak would count as an outlier.
        let level = match (column % 16) ^ (row % 16) {
            0 => 127.0,
            1 => 0.0,
            _ => (13.0 + 7.0 * self.random().abs()).round().copysign(self.random()),
        };
        level / (64 << ((row + column / 256) % 2)) as f32
    }

    pub fn indices(&self, shape: impl Into<Shape>, elements: Vec<i32>) -> Tensor<'_> {
        self.data.borrow_mut().inputs.push(Elements::Indices(elements));
        self.builder.input(&self.name(), DType::I32, shape)
    }

    /// A weight of values up to 2. Blocks are random bytes, to reach the levels that no encoder writes.
    pub fn weight(&self, dtype: DType, shape: &[usize]) -> Tensor<'_> {
        let block = || loop {
            if !dtype.is_quantised() {
                return dtype.encode_to_vec(&[2.0 * self.random()]);
            }
            let mut bytes = vec![0; dtype.block_bytes()];
            self.rng.borrow_mut().fill(&mut bytes);
            if dtype.decode_to_vec(&bytes).iter().all(|value| value.abs() <= 2.0) {
                return bytes;
            }
        };
        let blocks = shape.iter().product::<usize>() / dtype.block_len();
        self.stored(dtype, shape, (0..blocks).flat_map(|_| block()).collect())
    }

    pub fn stored(&self, dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Tensor<'_> {
        self.builder.weight(&self.keep(dtype, shape, bytes), dtype, shape)
    }

    /// A parameter that starts with numbers from −1 to 1.
    pub fn parameter(&self, shape: &[usize]) -> Tensor<'_> {
        let values: Vec<f32> = (0..shape.iter().product()).map(|_| self.random()).collect();
        self.builder.parameter(&self.keep(DType::F32, shape, DType::F32.encode_to_vec(&values)), shape)
    }

    /// A name that no source has yet.
    pub fn name(&self) -> String {
        self.names.set(self.names.get() + 1);
        format!("source {}", self.names.get())
    }

    fn keep(&self, dtype: DType, shape: &[usize], bytes: Vec<u8>) -> String {
        let (name, stored) = (self.name(), StoredTensor { dtype, shape: shape.into(), data: bytes.into() });
        self.data.borrow_mut().weights.insert(name.clone(), stored);
        name
    }
}
