//! The samplers that change the candidates, whose order a request may choose.

/// One of the samplers of a [`Sampling`](super::Sampling).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is described at its settings")]
pub enum Stage {
    Penalties,
    Dry,
    TopNSigma,
    TopK,
    Typical,
    TopP,
    MinP,
    Xtc,
    Temperature,
    /// It draws the token, so it comes last wherever it is listed.
    AdaptiveP,
}

/// llama.cpp's names for each, in the default order. The first is the usual one, and the last is its letter.
const NAMES: [(Stage, &[&str]); 10] = [
    (Stage::Penalties, &["penalties", "e"]),
    (Stage::Dry, &["dry", "d"]),
    (Stage::TopNSigma, &["top_n_sigma", "s"]),
    (Stage::TopK, &["top_k", "k"]),
    (Stage::Typical, &["typ_p", "typ", "typical", "typical_p", "y"]),
    (Stage::TopP, &["top_p", "nucleus", "p"]),
    (Stage::MinP, &["min_p", "m"]),
    (Stage::Xtc, &["xtc", "x"]),
    (Stage::Temperature, &["temperature", "temp", "t"]),
    (Stage::AdaptiveP, &["adaptive_p", "a"]),
];

impl Stage {
    /// The most in one order.
    pub const MAX_LISTED: usize = 32;

    /// All of them, in the default order.
    pub fn all() -> Vec<Self> {
        NAMES.map(|(stage, _)| stage).into()
    }

    /// The one with this name or letter.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().replace('-', "_").to_ascii_lowercase();
        NAMES.iter().find(|(_, names)| names.contains(&&*name)).map(|&(stage, _)| stage)
    }

    /// Its usual name.
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_found_by_its_name_and_its_letter() {
        for (stage, letter) in Stage::all().into_iter().zip("edskypmxta".chars()) {
            assert_eq!([Stage::named(stage.name()), Stage::named(&letter.to_string())], [Some(stage); 2]);
        }
        assert_eq!([Stage::named("Top-K"), Stage::named("tfs_z")], [Some(Stage::TopK), None]);
    }
}
