//! The processor as a [`Backend`].

use std::sync::Arc;

use kvern_files::TensorSource;
use kvern_graph::Graph;
use kvern_plan::{Backend, Error, Program};

use crate::pool::Pool;
use crate::shared_pool::SharedPool;
use crate::{Ceilings, InstructionSet};

/// More than the largest machines have processors.
const MAX_THREADS: usize = 1024;

/// A pool of threads and the kernels that they run. Clones share the pool, and their programs take turns.
#[derive(Clone)]
pub struct Cpu {
    pub(crate) pool: Arc<SharedPool>,
    pub(crate) instructions: InstructionSet,
    pub(crate) thrifty: bool,
    pub(crate) room: fn() -> u64,
}

impl Cpu {
    /// Starts the pool. The thread that submits a run is one of `threads`.
    pub fn new(threads: usize, instructions: InstructionSet) -> Result<Self, Error> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Device(format!("the number of threads is {threads}, not 1 to {MAX_THREADS}")));
        }
        let pool = Arc::new(SharedPool::new(start_pool(threads)?));
        Ok(Self { pool, instructions, thrifty: true, room: || u64::MAX })
    }

    /// Packs a graph's weights only if they fit the bytes that `room` gives then. Otherwise they stay in their file,
    /// and each matmul packs what it reads.
    pub fn packing_within(self, room: fn() -> u64) -> Self {
        Self { room, ..self }
    }

    /// Times memory and products, which takes a few seconds and 1 GiB.
    pub fn ceilings(&self) -> Result<Ceilings, Error> {
        self.instructions.ceilings(&mut self.pool.enter().pool())
    }

    /// Gives every value its own memory and every node its own step, to show that doing otherwise changes no bit.
    pub fn without_reuse(self) -> Self {
        Self { thrifty: false, ..self }
    }

    /// Threads to pack weights with. That is long and waits for the disk, so it must hold up no running program.
    pub(crate) fn with_packers<T>(
        &self,
        pack: impl FnOnce(&mut Pool) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match Arc::strong_count(&self.pool) {
            1 => pack(&mut self.pool.enter().pool()),
            _ => pack(&mut start_pool(self.pool.threads)?),
        }
    }
}

fn start_pool(threads: usize) -> Result<Pool, Error> {
    Pool::new(threads).map_err(|error| Error::Device(format!("cannot start {threads} threads: {error}")))
}

impl Backend for Cpu {
    fn name(&self) -> &str {
        "cpu"
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        self.instructions.load(self, graph, weights)
    }
}
