//! A head that drafts a model's next tokens from its hidden states: an MTP layer, or an assistant.

use std::sync::Arc;

use kvern_files::{DeviceCopies, FileStamp, StoredTensor, TensorSource};
use kvern_graph::{BuildError, Graph};
use kvern_quant::DType;

use crate::cache::CacheLayout;
use crate::error::{Error, Fault, invalid};
use crate::frequent::FrequentTokens;
use crate::limits::GraphLimits;
use crate::model::Model;
use crate::network::{self, FREQUENT, OWN, Tensors};
use crate::weights::Weights;

/// A head and the model that it drafts for. A model has one head loaded at a time, since they share their device copies.
pub struct DraftHead<'m> {
    model: &'m Model,
    /// What holds the head's own tensors.
    holder: &'m Model,
    cache: &'m CacheLayout,
    files: Vec<Arc<FileStamp>>,
}

impl<'m> DraftHead<'m> {
    /// The head in `holder`, if there is one. That is `model` itself, or one that [only drafts](crate::Config::only_drafts).
    pub fn new(model: &'m Model, holder: &'m Model) -> Result<Option<Self>, Error> {
        let refusal = |fault: Fault| fault.at(&holder.files.path);
        let cache = holder.draft_cache.as_ref().map_err(|cause| refusal(Fault::Invalid(cause.clone())))?;
        let Some(cache) = cache else { return Ok(None) };
        let mut files = model.files.stamps.clone();
        if !std::ptr::eq(model, holder) {
            files.extend_from_slice(&holder.files.stamps);
        }
        let head = Self { model, holder, cache, files };
        head.check_fit().map_err(refusal)?;
        Ok(Some(head))
    }

    /// What its layers keep of a sequence. Its pages have the numbers of the model's.
    pub fn cache(&self) -> &CacheLayout {
        self.cache
    }

    /// As [`Model::fingerprint`].
    pub fn fingerprint(&self) -> [u8; 32] {
        self.holder.fingerprint()
    }

    /// Builds the graph for batches within `limits`. For each output row it gives `hidden`, and the logits of one or
    /// both [`DraftVocabulary`](crate::DraftVocabulary)s.
    pub fn graph(&self, limits: &GraphLimits) -> Result<Graph, BuildError> {
        network::draft_graph(&*self.holder.network, self.holder.config(), self, limits)
    }

    fn check_fit(&self) -> Result<(), Fault> {
        let (model, cache) = (self.model.config(), self.model.cache());
        let (vocabulary, hidden_len) = (self.holder.config().vocabulary, self.cache.hidden_len);
        let has_pools = self.cache.windows.keys().all(|len| cache.windows.contains_key(len));
        if cache.hidden_len == 0 || !has_pools {
            invalid!("this draft head is not for a model like the {} one given", model.architecture)
        } else if (vocabulary, hidden_len) != (model.vocabulary, cache.hidden_len) {
            invalid!(
                "this draft head is for a model of {vocabulary} tokens and width {hidden_len}, not {} and {}",
                model.vocabulary,
                cache.hidden_len
            )
        } else {
            Ok(())
        }
    }

    /// The weights that have one of the graph's tensors, and its name there.
    fn find<'n>(&self, name: &'n str) -> (&Weights, &'n str) {
        match name.strip_prefix(OWN) {
            Some(own) => (&self.holder.files.weights, own),
            None => (&self.model.files.weights, name.strip_prefix(FREQUENT).unwrap_or(name)),
        }
    }
}

impl Tensors for DraftHead<'_> {
    fn dtype(&self, name: &str) -> Option<DType> {
        let (weights, name) = self.find(name);
        weights.dtype(name)
    }

    fn values(&self, name: &str) -> Option<Vec<f32>> {
        let (weights, name) = self.find(name);
        weights.values(name)
    }
}

impl TensorSource for DraftHead<'_> {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        let (weights, stored_name) = self.find(name);
        if !(name.starts_with(FREQUENT) && name.ends_with(".weight")) {
            return weights.tensor(stored_name);
        }
        let frequent = FrequentTokens::of(self.model.config().vocabulary);
        let rows = (0..frequent.count()).map(|place| frequent.token(place) as usize);
        weights.tensors.get(stored_name)?.clone().select(0, rows).ok()?.read()
    }

    fn device_copies(&self) -> Option<&DeviceCopies> {
        self.model.device_copies()
    }

    fn files(&self) -> &[Arc<FileStamp>] {
        &self.files
    }
}
