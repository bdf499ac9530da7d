//! A projector on a back end.

use kvern_models::{Patches, Projector};
use kvern_plan::{Backend, Session};
use kvern_quant::DType;

use crate::Error;
use crate::lone_batch::{LoneBatch, encoder_cache_type};

/// Turns the patches of a picture into the embeddings that a model reads.
pub struct ImageEncoder {
    session: Session,
}

impl ImageEncoder {
    /// Loads the weights and plans the graph. `cache_type` is that of the language model's keys.
    pub fn new(projector: &Projector, backend: &dyn Backend, cache_type: DType) -> Result<Self, Error> {
        let graph = projector.graph(encoder_cache_type(backend, cache_type))?;
        Ok(Self { session: Session::new(backend, graph, projector)? })
    }

    /// Names the device and the kernels that it runs.
    pub fn kernels(&self) -> String {
        self.session.kernels()
    }

    /// A vector for each row of the prompt that these patches make.
    pub fn encode(&mut self, patches: &Patches) -> Result<Vec<f32>, Error> {
        let Patches { values, places, rows } = patches;
        let batch = LoneBatch {
            rows: 0..places.len(),
            outputs: 0..*rows,
            features: values,
            places,
            ..LoneBatch::default()
        };
        Ok(batch.run(&mut self.session)?.to_vec())
    }
}
