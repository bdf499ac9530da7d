//! Scales an embedding to a given length.

/// How an embedding is scaled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Norm {
    /// It stays as it is.
    None,
    /// Its largest magnitude nearly fills an `i16`.
    Int16,
    /// Its p-norm is 1.
    P(u8),
}

/// The largest magnitude under [`Norm::Int16`], as in llama.cpp.
const INT16_PEAK: f64 = 32760.0;

impl Norm {
    /// Unit length.
    pub const EUCLIDEAN: Self = Self::P(2);

    /// From llama.cpp's number, in which -1 is none, 0 is `Int16`, and any other is p.
    pub fn from_code(code: i64) -> Option<Self> {
        match code {
            -1 => Some(Self::None),
            0 => Some(Self::Int16),
            p => p.try_into().ok().map(Self::P),
        }
    }

    /// Scales a vector. One of zeros stays so.
    pub fn apply(self, vector: &mut [f32]) {
        let magnitudes = vector.iter().map(|number| f64::from(number.abs()));
        let peak = magnitudes.clone().fold(0.0, f64::max);
        let length = match self {
            _ if peak == 0.0 => return,
            Self::None => return,
            Self::Int16 => peak / INT16_PEAK,
            // Powers of shares of the peak cannot overflow.
            Self::P(p) => {
                peak * magnitudes.map(|x| (x / peak).powi(p.into())).sum::<f64>().powf(1.0 / f64::from(p))
            }
        };
        vector.iter_mut().for_each(|number| *number = (f64::from(*number) / length) as f32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_code_gives_its_length() {
        let scaled = |code, mut vector: [f32; 2]| {
            Norm::from_code(code).unwrap().apply(&mut vector);
            vector
        };
        let expected = [[3.0, -4.0], [24570.0, -32760.0], [3.0 / 7.0, -4.0 / 7.0], [0.6, -0.8]];
        assert_eq!([-1, 0, 1, 2].map(|code| scaled(code, [3.0, -4.0])), expected);
        assert_eq!([scaled(255, [3e38, 0.0]), scaled(2, [0.0; 2])], [[1.0, 0.0], [0.0; 2]]);
        assert_eq!([-2, 256].map(Norm::from_code), [None; 2]);
    }
}
