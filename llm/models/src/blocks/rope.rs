//! Rotary position embedding: what each row's queries and keys are turned by.

use kvern_graph::{Pairing, Rotation, Tensor};

use crate::bounds::MAX_CONTEXT;
use crate::config::Config;
use crate::error::Fault;
use crate::inputs::GraphInput;
use crate::keys::Keys;
use crate::network::Network;
use crate::rope::{
    DIVISORS, Frequencies, LONG_DIVISORS, ORIGINAL_CONTEXT, RampEnds, SECTIONS, SHORT_DIVISORS,
};

pub(crate) struct Rope {
    frequencies: Frequencies,
    /// Whether the model's tensors of divisors apply.
    is_scaled: bool,
    pairing: Pairing,
    query_growth: Option<QueryGrowth>,
    /// The axis of a position that each pair turns by. If there are none, all take the first.
    axes: Vec<usize>,
}

/// Queries are multiplied by `1 + rate * ln(1 + floor(position / step))`.
#[derive(Clone, Copy)]
struct QueryGrowth {
    rate: f32,
    step: usize,
}

/// A [`Rope`] at the positions of a batch. It is computed once, for all the layers that use it.
#[derive(Clone, Copy)]
pub(crate) struct Rotations<'g> {
    rotation: Rotation<'g>,
    pairing: Pairing,
    /// What each row's queries are multiplied by.
    pub query_scale: Option<Tensor<'g>>,
}

impl Rope {
    /// With any scaling that the file gives.
    pub fn read(keys: Keys, config: &Config, head_dim: usize, pairing: Pairing) -> Result<Self, Fault> {
        Self::read_with(keys, config, head_dim, pairing, RampEnds::Rounded)
    }

    /// `usual_ends` apply to YaRN if the file does not say.
    pub fn read_with(
        keys: Keys,
        config: &Config,
        head_dim: usize,
        pairing: Pairing,
        usual_ends: RampEnds,
    ) -> Result<Self, Fault> {
        let frequencies = Frequencies::read(keys, head_dim, config.context_length, usual_ends)?;
        Ok(Self {
            frequencies,
            is_scaled: true,
            pairing,
            query_growth: QueryGrowth::read(keys)?,
            axes: Vec::new(),
        })
    }

    /// For sliding layers that have a RoPE of their own, which is never scaled.
    pub fn read_local(keys: Keys, head_dim: usize, pairing: Pairing) -> Result<Self, Fault> {
        let frequencies = Frequencies::read_local(keys, head_dim)?;
        Ok(Self {
            frequencies,
            is_scaled: false,
            pairing,
            query_growth: QueryGrowth::read(keys)?,
            axes: Vec::new(),
        })
    }

    /// The file's RoPE without its scaling, for sliding layers. Those may have a base of their own.
    pub fn read_unscaled(keys: Keys, head_dim: usize, pairing: Pairing) -> Result<Self, Fault> {
        Ok(Self {
            frequencies: Frequencies::read_unscaled(keys, head_dim)?,
            ..Self::read_local(keys, head_dim, pairing)?
        })
    }

    /// With the pairs taken in turn by the three axes of a position. Once height or width has its share, time takes its
    /// turns too.
    pub fn with_interleaved_axes(self, keys: Keys, usual: [usize; 3]) -> Result<Self, Fault> {
        let sections: Vec<usize> = keys.get(SECTIONS)?.unwrap_or(usual.into());
        let has_room = |pair: usize| sections.get(pair % 3).is_some_and(|&section| pair / 3 < section);
        let axes = (0..self.pairs()).map(|pair| if has_room(pair) { pair % 3 } else { 0 }).collect();
        Ok(Self { axes, ..self })
    }

    /// Moves YaRN's correction from the turned elements to all of a head, if the file says so. Returns what scores must
    /// then be multiplied by.
    pub fn move_magnitude_to_scores(&mut self, keys: Keys) -> Result<f32, Fault> {
        self.frequencies.move_magnitude_to_scores(keys)
    }

    /// How many pairs of a head turn.
    fn pairs(&self) -> usize {
        self.frequencies.radians.len()
    }

    pub fn rotations<'g>(&self, net: &Network<'g>) -> Rotations<'g> {
        let (positions, radians) = (net.input(GraphInput::Positions(0)), self.radians(net));
        // Only media have positions that differ between the axes.
        let rotation = if net.limits.media && !self.axes.is_empty() {
            Rotation::new(net.g.constant(&[1.0]), self.angles_over_axes(net, &radians))
        } else {
            Rotation::new(positions, net.g.constant(&radians))
        };
        Rotations {
            rotation: rotation * self.frequencies.magnitude,
            pairing: self.pairing,
            query_scale: self.query_growth.map(|growth| growth.scale(positions)),
        }
    }

    /// At the positions of text this many tokens before each row.
    pub fn rotations_before<'g>(&self, net: &Network<'g>, tokens: usize) -> Rotations<'g> {
        let positions = net.input(GraphInput::Positions(0)).float() - tokens as f32;
        let rotation = Rotation::new(positions, net.g.constant(&self.radians(net)));
        Rotations::new(rotation * self.frequencies.magnitude, self.pairing)
    }

    /// The frequencies after the divisors. LongRoPE's follow the longest sequence that the graph can hold: they cannot
    /// change as one grows, since its cached keys are already turned.
    fn radians(&self, net: &Network) -> Vec<f32> {
        let mut radians = self.frequencies.radians.clone();
        let mut divide = |divisors: Option<Vec<f32>>| {
            radians.iter_mut().zip(divisors.unwrap_or_default()).for_each(|(radians, by)| *radians /= by);
        };
        if self.is_scaled && net.has(DIVISORS) {
            divide(net.host_vector(DIVISORS, self.pairs()));
        }
        if self.is_scaled && (net.has(SHORT_DIVISORS) || net.has(LONG_DIVISORS)) {
            let [short, long] =
                [SHORT_DIVISORS, LONG_DIVISORS].map(|name| net.host_vector(name, self.pairs()));
            let context = net.limits.pages_per_sequence * net.limits.page_len;
            divide(if context > self.frequencies.original_context { long } else { short });
        }
        radians
    }

    /// `[tokens, pairs]`. Each pair has one term that is not zero, so text gets the very angles of a single axis.
    fn angles_over_axes<'g>(&self, net: &Network<'g>, radians: &[f32]) -> Tensor<'g> {
        let along = |axis: usize| {
            let pairs = radians.iter().zip(&self.axes);
            let radians: Vec<f32> =
                pairs.map(|(&radians, &own)| if own == axis { radians } else { 0.0 }).collect();
            net.input(GraphInput::Positions(axis)).unsqueeze(1) * net.g.constant(&radians)
        };
        along(0) + along(1) + along(2)
    }
}

impl QueryGrowth {
    fn read(keys: Keys) -> Result<Option<Self>, Fault> {
        let Some(rate) = keys.positive_unless_zero("attention.temperature_scale")? else { return Ok(None) };
        Ok(Some(Self { rate, step: keys.count(ORIGINAL_CONTEXT, MAX_CONTEXT, None)? }))
    }

    fn scale(self, positions: Tensor<'_>) -> Tensor<'_> {
        let steps = (positions.float() / self.step as f32).floor();
        ((steps + 1.0).log() * self.rate + 1.0).unsqueeze(1).unsqueeze(2)
    }
}

impl<'g> Rotations<'g> {
    pub fn new(rotation: Rotation<'g>, pairing: Pairing) -> Self {
        Self { rotation, pairing, query_scale: None }
    }

    /// Turns `[tokens, head, dim]`.
    pub fn turn(&self, heads: Tensor<'g>) -> Tensor<'g> {
        heads.rope(self.rotation, self.pairing)
    }
}
