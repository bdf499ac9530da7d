//! Layers that follow the pooling of an input's tokens.

use kvern_graph::{Role, Tensor};
use kvern_quant::DType;

use crate::bounds::MAX_WIDTH;
use crate::config::Config;
use crate::error::{Fault, unsupported};
use crate::inputs::GraphInput;
use crate::keys::Keys;
use crate::limits::Readout;
use crate::network::{Network, columns};

/// sentence-transformers' dense layers. Most models have none.
#[derive(Default)]
pub(crate) struct Dense(Vec<Layer>);

struct Layer {
    name: &'static str,
    outputs: usize,
    has_tanh: bool,
}

impl Dense {
    /// They are numbered as modules, after the model and its pooling.
    pub const NAMES: [&str; 2] = ["dense_2", "dense_3"];

    pub fn read(keys: Keys, config: &mut Config) -> Result<Self, Fault> {
        let mut layers = Vec::new();
        for name in Self::NAMES {
            let key = format!("{name}_feat_out");
            if keys.get::<usize>(&key)?.is_some() {
                config.pooled_width = keys.count(&key, MAX_WIDTH, None)?;
                let has_tanh = match keys.get(&format!("{name}_activation"))? {
                    None => false,
                    Some("tanh") => true,
                    Some(other) => return unsupported!("the activation {other:?} in a dense layer"),
                };
                layers.push(Layer { name, outputs: config.pooled_width, has_tanh });
            }
        }
        Ok(Self(layers))
    }

    /// Turns the output rows into embeddings, if that is what the graph gives.
    pub fn forward<'g>(&self, net: &Network<'g>, rows: Tensor<'g>) -> Tensor<'g> {
        if self.0.is_empty() || net.limits.readout != Readout::Hidden {
            return rows;
        }
        after_pooling(net, rows, |pooled| {
            self.0.iter().fold(pooled, |x, layer| {
                let x = net.linear(layer.name, layer.outputs, x);
                if layer.has_tanh { x.tanh() } else { x }
            })
        })
    }
}

/// Applies `head` to the mean of each input's output rows, and gives the result in each of those. The engine asks for
/// the rows that it would pool, so this serves every kind of pooling, and its own mean then changes nothing.
pub(crate) fn after_pooling<'g>(
    net: &Network<'g>,
    rows: Tensor<'g>,
    head: impl FnOnce(Tensor<'g>) -> Tensor<'g>,
) -> Tensor<'g> {
    net.g.in_role(Role::Head, || {
        let inputs = net.input(GraphInput::PageTable(None)).shape()[0];
        let owners =
            input_of_each_row(net).gather(net.input(GraphInput::OutputRows)).squeeze(1).cast(DType::I32);
        let sums = |x: Tensor<'g>| net.g.full((inputs, columns(x)), 0.0).scatter_add(owners, x);
        let counts = sums(net.g.full((rows.shape()[0], 1), 1.0));
        head(sums(rows) / counts.maximum(1.0)).gather(owners)
    })
}

/// `[tokens, 1]`: which of a step's inputs each row belongs to.
pub(super) fn input_of_each_row<'g>(net: &Network<'g>) -> Tensor<'g> {
    net.input(GraphInput::Spans(None)).slice(1, 0..1).float()
}
