//! The processor as a [`Backend`].

use std::sync::{Arc, Mutex};
use std::thread;

use kvern_files::TensorSource;
use kvern_graph::Graph;
use kvern_plan::{Backend, Error, Program};

use crate::InstructionSet;
use crate::instruction_set::Proof;
use crate::lowering::Patterns;
use crate::pool::Pool;
use crate::program;

/// More than the largest machines have processors.
const MAX_THREADS: usize = 1024;

/// A pool of threads and the kernels that they run. Programs that share it take turns.
pub struct Cpu {
    pool: Arc<Mutex<Pool>>,
    instructions: InstructionSet,
    thrifty: bool,
}

/// How many threads can run at once within the process's affinity and quota.
pub fn available_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

impl Cpu {
    /// Starts the pool. The thread that submits a run is one of `threads`.
    pub fn new(threads: usize, instructions: InstructionSet) -> Result<Self, Error> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Device(format!("the number of threads is {threads}, not 1 to {MAX_THREADS}")));
        }
        let pool = Pool::new(threads);
        let pool = pool.map_err(|error| Error::Device(format!("cannot start {threads} threads: {error}")))?;
        Ok(Self { pool: Arc::new(Mutex::new(pool)), instructions, thrifty: true })
    }

    /// Gives every value its own memory and every node its own step, to show that doing otherwise changes no bit.
    pub fn without_reuse(self) -> Self {
        Self { thrifty: false, ..self }
    }
}

impl Backend for Cpu {
    fn name(&self) -> &str {
        "cpu"
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        let (pool, thrifty) = (self.pool.clone(), self.thrifty);
        match self.instructions.0 {
            Proof::Portable(isa) => program::load(Patterns { isa, thrifty }, pool, graph, weights),
            #[cfg(target_arch = "x86_64")]
            Proof::Avx2(isa) => program::load(Patterns { isa, thrifty }, pool, graph, weights),
            #[cfg(target_arch = "x86_64")]
            Proof::Avx512(isa) => program::load(Patterns { isa, thrifty }, pool, graph, weights),
        }
    }
}
