//! Seeded initial values. The generator is written out so that no dependency's update can change them.

use std::f64::consts::TAU;

use crate::{DType, Error, Result, Weights};

impl Weights {
    /// Adds an `F32` tensor drawn evenly from `-bound` to `bound`. The name and the seed choose the values.
    pub fn insert_uniform(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
        bound: f32,
        seed: u64,
    ) -> Result<()> {
        self.insert_random(name, shape.as_ref(), Random::uniform, bound, seed)
    }

    /// Adds an `F32` tensor drawn from a normal distribution around 0. The name and the seed choose the values.
    pub fn insert_normal(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
        deviation: f32,
        seed: u64,
    ) -> Result<()> {
        self.insert_random(name, shape.as_ref(), Random::normal, deviation, seed)
    }

    fn insert_random(
        &mut self,
        name: &str,
        shape: &[usize],
        draw: fn(&mut Random) -> f32,
        spread: f32,
        seed: u64,
    ) -> Result<()> {
        if !(0.0..f32::INFINITY).contains(&spread) {
            return Err(Error::argument(format!(
                "the spread of {name} is {spread}, but must be finite and 0 or more"
            )));
        }
        let mut random = Random::new(seed, name);
        self.insert_with(name, DType::F32, shape, |data| {
            data.as_chunks_mut().0.fill_with(|| (spread * draw(&mut random)).to_le_bytes())
        })
    }
}

/// SplitMix64, by Steele, Lea and Flood.
struct Random(u64);

impl Random {
    /// Each name has a stream of its own, so one seed can serve a whole network.
    fn new(seed: u64, name: &str) -> Self {
        name.bytes().fold(Self(seed), |mut random, byte| Self(random.bits() ^ u64::from(byte)))
    }

    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// From 0 up to, but not including, 1.
    fn fraction(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1_u64 << 53) as f64
    }

    /// From -1 to 1.
    fn uniform(&mut self) -> f32 {
        (2.0 * self.fraction() - 1.0) as f32
    }

    /// With mean 0 and deviation 1, by the Box-Muller transform.
    fn normal(&mut self) -> f32 {
        ((-2.0 * (1.0 - self.fraction()).ln()).sqrt() * (TAU * self.fraction()).cos()) as f32
    }
}
