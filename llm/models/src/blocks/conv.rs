//! Short convolutions over the last few tokens, each channel on its own.

use kvern_graph::{Role, Tensor};

use crate::error::Fault;
use crate::inputs::GraphInput;
use crate::keys::Keys;
use crate::network::{Network, columns, split};

pub(super) const MAX_TAPS: usize = 64;

/// A convolution between two gates, which takes attention's place in a layer.
#[derive(Clone, Copy)]
pub(crate) struct ShortConv {
    taps: usize,
}

impl ShortConv {
    pub fn read(keys: Keys) -> Result<Self, Fault> {
        Ok(Self { taps: read_taps(keys, "shortconv.l_cache")? })
    }

    /// What the [kept](Network::kept) rows learn from the tokens just before them.
    pub fn forward<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Tensor<'g> {
        net.g.in_role(Role::Recurrent, || {
            let width = net.config.width;
            let [input_gate, output_gate, x] =
                split(net.linear("shortconv.in_proj", 3 * width, x), 1, [width; 3]);
            let convolved = convolve(net, "shortconv.conv", self.taps, input_gate * x);
            net.linear("shortconv.out_proj", width, net.kept(convolved * output_gate))
        })
    }
}

/// How many tokens a convolution reads.
pub(super) fn read_taps(keys: Keys, key: &str) -> Result<usize, Fault> {
    match keys.count(key, MAX_TAPS, None)? {
        1 => Err(keys.invalid(key, "at least 2").into()),
        taps => Ok(taps),
    }
}

/// `x` convolved with the weight of this name, plus its bias if it has one.
pub(super) fn convolve<'g>(net: &Network<'g>, name: &str, taps: usize, x: Tensor<'g>) -> Tensor<'g> {
    let channels = columns(x);
    let convolved = convolve_with(net, name, net.weight(name, [channels, taps]), x);
    net.optional(&format!("{name}.bias"), [channels]).map_or(convolved, |bias| convolved + bias)
}

/// `x` convolved with `[channels, taps]`. The layer gains recurrent state for the earlier rows.
pub(super) fn convolve_with<'g>(
    net: &Network<'g>,
    name: &str,
    taps: Tensor<'g>,
    x: Tensor<'g>,
) -> Tensor<'g> {
    let history = net.recurrent_state(&format!("{name}.history"), &[columns(taps) - 1, columns(x)]);
    x.causal_conv(taps, history, net.input(GraphInput::StateSlots)).0.named(net.name(name))
}
