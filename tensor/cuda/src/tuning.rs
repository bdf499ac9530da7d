//! The sizes that kernels are shaped by, from the table in `tuning.txt`.

use std::env;

use kvern_plan::Error;

const TABLE: &str = include_str!("tuning.txt");
const VARIABLE: &str = "KVERN_CUDA_TUNING";

macro_rules! tuning {
    ($($name:ident)+) => {
        /// The table says what each is.
        #[derive(Clone, Copy, Debug, PartialEq, Hash)]
        pub struct Tuning {
            $(pub $name: usize,)+
        }

        impl Tuning {
            fn from_fn(value: impl Fn(&str) -> usize) -> Self {
                Self { $($name: value(stringify!($name)),)+ }
            }
        }
    };
}

tuning!(
    overlap prefetch carveout
    decode_warps decode_blocks decode_words decode_pairs
    batch_warps batch_panels batch_blocks
    prefill_warps prefill_octets prefill_stages prefill_fill
    attention_warps attention_turns attention_blocks
    flash_warps flash_positions
    fused_warps
);

impl Tuning {
    pub fn from_environment() -> Result<Self, Error> {
        Self::with(&env::var(VARIABLE).unwrap_or_default()).map_err(Error::Device)
    }

    /// Kernels are written for the table's values alone, so no other is taken.
    fn with(overrides: &str) -> Result<Self, String> {
        let mut chosen = Vec::new();
        for setting in overrides.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            let values =
                values_of(name).ok_or(format!("{VARIABLE} has {name:?}, which is not in the table"))?;
            let value = value.parse().ok().filter(|value| values.contains(value));
            chosen.push((
                name,
                value.ok_or(format!("{VARIABLE} has {setting:?}, and takes one of {values:?}"))?,
            ));
        }
        Ok(Self::from_fn(|name| match chosen.iter().rfind(|setting| setting.0 == name) {
            Some(&(_, value)) => value,
            None => values_of(name).expect("the table has every name")[0],
        }))
    }
}

/// The usual one comes first.
fn values_of(name: &str) -> Option<Vec<usize>> {
    let mut lines = TABLE.lines().filter(|line| !line.starts_with('#')).map(str::split_whitespace);
    let words = lines.find(|words| words.clone().next() == Some(name))?;
    Some(words.filter_map(|word| word.parse().ok()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_override_must_be_in_the_table() {
        let usual = Tuning::with("").unwrap();
        let changed = Tuning { overlap: 0, decode_warps: 16, ..usual };
        assert_ne!(usual, changed);
        assert_eq!(Tuning::with("overlap=0, decode_warps=16"), Ok(changed));
        assert!(Tuning::with("overlap=2").unwrap_err().contains("takes one of [1, 0]"));
        assert!(Tuning::with("warps=2").unwrap_err().contains("not in the table"));
    }
}
