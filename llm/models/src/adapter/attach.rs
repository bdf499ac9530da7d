//! Gives a model adapters: beside its weights, so that each request can choose among them, or added into those.

use kvern_files::TensorEntry;
use kvern_graph::Origin;
use kvern_quant::DType;

use super::{Adapter, LowRank};
use crate::check::unrunnable;
use crate::error::{Error, Fault, invalid};
use crate::lora::Attached;
use crate::network::{LORA_A, LORA_B, LORA_TYPE};
use crate::{GraphLimits, Model, Readout};

impl Model {
    /// The adapters that it was given, in order.
    pub fn adapters(&self) -> &[Attached] {
        &self.files.weights.adapters
    }

    /// Gives it all the adapters that it is to have, each with its name and its default scale.
    pub fn attach(&mut self, adapters: &[(Adapter, String, f32)]) -> Result<(), Error> {
        assert!(self.adapters().is_empty(), "adapters are attached at once");
        let Some((first, ..)) = adapters.first() else { return Ok(()) };
        for (adapter, ..) in adapters {
            check_range(adapter).map_err(|fault| fault.at(&adapter.path))?;
        }
        for (index, (adapter, name, scale)) in adapters.iter().enumerate() {
            let weights = &mut self.files.weights;
            weights.adapters.push(Attached { name: name.clone(), scale: *scale, path: adapter.path.clone() });
            for (matrix, change) in &adapter.changes {
                weights.ranks.entry(matrix.clone()).or_default().push((index, change.rank));
            }
            self.files.stamps.extend(adapter.stamps.iter().cloned());
        }
        self.add_joined_matrices(adapters).map_err(|fault| fault.at(&first.path))
    }

    /// The graph says which matrices it wants joined.
    fn add_joined_matrices(&mut self, adapters: &[(Adapter, String, f32)]) -> Result<(), Fault> {
        let readout = match self.config() {
            config if config.transcribes() => {
                return invalid!("kvern applies no adapter to a model that transcribes");
            }
            config if config.labels > 0 => Readout::Ranks,
            config if config.generates() => Readout::Logits,
            _ => Readout::Hidden,
        };
        let graph = self.graph(&GraphLimits { readout, ..GraphLimits::ONE_PAGE }).map_err(unrunnable)?;
        let changes = |matrix: &str| {
            Vec::from_iter(adapters.iter().filter_map(|(adapter, ..)| adapter.changes.get(matrix)))
        };
        for (_, value) in graph.values().filter(|(_, value)| value.origin == Origin::Weight) {
            let shape = Vec::from_iter(value.shape.iter().map(|dim| dim.max()));
            let numbers = match (value.name.strip_suffix(LORA_A), value.name.strip_suffix(LORA_B)) {
                (Some(matrices), _) => {
                    matrices.split('+').flat_map(changes).flat_map(|it| it.a.iter().copied()).collect()
                }
                (_, Some(matrix)) => side_by_side(&changes(matrix), shape[0]),
                _ => continue,
            };
            let data = LORA_TYPE.encode_to_vec(&numbers);
            let entry = TensorEntry {
                name: String::new(),
                type_name: LORA_TYPE.to_string(),
                shape,
                data: data.into(),
            };
            self.files.weights.insert(&value.name, entry.into());
        }
        Ok(())
    }

    /// Adds so much of an adapter to the weights themselves. Those that change become `F32`.
    pub fn merge(&mut self, adapter: Adapter, scale: f32) -> Result<(), Error> {
        let weights = &mut self.files.weights;
        for (matrix, LowRank { rank, scale: own_scale, a, b }) in adapter.changes {
            let name = format!("{matrix}.weight");
            if !weights.has(&name) || weights.has(&format!("{matrix}.scale")) {
                let cause = format!(
                    "{matrix} is tied to the embeddings or has a scale, so no adapter can be merged into it"
                );
                return Err(Fault::Invalid(cause).at(&adapter.path));
            }
            let add = move |row: usize, values: &mut [f32]| {
                for (factor, line) in b[row * rank..][..rank].iter().zip(a.chunks(values.len())) {
                    let factor = factor * own_scale * scale;
                    values.iter_mut().zip(line).for_each(|(value, number)| *value += factor * number);
                }
            };
            weights
                .change(&name, |weight| weight.recode(DType::F32, add))
                .map_err(|fault| fault.at(&adapter.path))?;
        }
        self.files.stamps.extend(adapter.stamps);
        Ok(())
    }
}

/// Fails if the joined matrices could not hold its numbers.
fn check_range(adapter: &Adapter) -> Result<(), Fault> {
    for (matrix, change) in &adapter.changes {
        let scaled_b = Vec::from_iter(change.b.iter().map(|number| number * change.scale));
        if LORA_TYPE.out_of_range(&change.a).is_some() || LORA_TYPE.out_of_range(&scaled_b).is_some() {
            return invalid!("the adapter's change to {matrix} is too large for {LORA_TYPE}");
        }
    }
    Ok(())
}

/// Each row of every `B` in turn, times its scale.
fn side_by_side(changes: &[&LowRank], rows: usize) -> Vec<f32> {
    let scaled = |row: usize, it: &LowRank| {
        Vec::from_iter(it.b[row * it.rank..][..it.rank].iter().map(|b| b * it.scale))
    };
    (0..rows).flat_map(|row| changes.iter().flat_map(move |change| scaled(row, change))).collect()
}
