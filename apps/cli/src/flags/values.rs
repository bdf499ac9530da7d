//! Parsers for the values of flags. An error completes clap's "invalid value for ...:".

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use kvern_quant::DType;

type Parsed<T> = Result<T, String>;

/// The largest count that a flag takes. Sums of a few cannot overflow.
const MAX_COUNT: usize = 1 << 30;
/// The most values that one range may stand for.
const MAX_RANGE_LEN: usize = 4096;
const MAX_THREADS: usize = 1024;

/// A count, or `None` where -1 asks for no limit or for the default.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit(pub Option<usize>);

impl serde::Serialize for Limit {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.map_or(-1, |count| count as i128).serialize(serializer)
    }
}

/// The counts in a list such as `1,4-8+2`.
#[derive(Clone, Debug, PartialEq)]
pub struct List(pub Vec<usize>);

pub fn count(text: &str) -> Parsed<usize> {
    whole(text, 0..=MAX_COUNT)
}

pub fn positive(text: &str) -> Parsed<usize> {
    whole(text, 1..=MAX_COUNT)
}

/// A count of any size, or -1 for no limit. llama.cpp's -2, "until the context is full", is the same here.
pub fn limit(text: &str) -> Parsed<Limit> {
    match text {
        "-1" | "-2" => Ok(Limit(None)),
        _ => text.parse().map(|count| Limit(Some(count))).map_err(|_| "expected a count, or -1".into()),
    }
}

pub fn positive_limit(text: &str) -> Parsed<Limit> {
    let limit = limit(text).ok().filter(|&limit| limit != Limit(Some(0)));
    limit.ok_or_else(|| "expected a count of at least 1, or -1 for all".into())
}

/// A number of threads, or 0 or -1 for as many as suit the machine.
pub fn threads(text: &str) -> Parsed<Limit> {
    if matches!(text, "-1" | "0") { Ok(Limit(None)) } else { Ok(Limit(Some(whole(text, 1..=MAX_THREADS)?))) }
}

/// Bytes, from MiB or from a number with a unit such as `20G`. -1 is no limit.
pub fn size(text: &str) -> Parsed<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale: Option<u64> = match unit.to_ascii_uppercase().trim_end_matches(['I', 'B']) {
        "K" => Some(1 << 10),
        "M" => Some(1 << 20),
        "G" => Some(1 << 30),
        "T" => Some(1 << 40),
        _ => unit.is_empty().then_some(1 << 20),
    };
    match number.trim().parse::<f64>().ok().zip(scale) {
        Some((-1.0, _)) => Ok(u64::MAX),
        Some((number @ 0.0.., scale)) => Ok((number * scale as f64) as u64),
        _ => Err("expected MiB, or a size such as 20G, or -1 for no limit".into()),
    }
}

pub fn finite(text: &str) -> Parsed<f32> {
    real(text, f32::MIN..=f32::MAX, "a number")
}

pub fn fraction(text: &str) -> Parsed<f32> {
    real(text, 0.0..=1.0, "a number from 0 to 1")
}

pub fn not_negative(text: &str) -> Parsed<f32> {
    real(text, 0.0..=f32::MAX, "0 or more")
}

pub fn above_zero(text: &str) -> Parsed<f32> {
    real(text, f32::MIN_POSITIVE..=f32::MAX, "a number above 0")
}

pub fn real(text: &str, range: RangeInclusive<f32>, expected: &str) -> Parsed<f32> {
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| format!("expected {expected}"))
}

pub fn cache_type(text: &str) -> Parsed<DType> {
    let dtype = DType::from_name(text).filter(|dtype| kvern_engine::Options::CACHE_TYPES.contains(dtype));
    dtype.ok_or_else(|| "kvern keeps its KV cache in f16, bf16, f32, q8_0 or q4_0 only".into())
}

/// A token and a signed amount, such as `15043+1` or `2-inf`.
pub fn logit_bias(text: &str) -> Parsed<(u32, f32)> {
    let parse = || {
        let (token, bias) = text.split_at(text.find(['+', '-'])?);
        token.parse().ok().zip(bias.parse().ok().filter(|bias: &f32| !bias.is_nan()))
    };
    parse().ok_or_else(|| "expected a token id and a signed amount, such as 15043+1 or 2-inf".into())
}

/// Counts and ranges between commas. A range is `first-last`, `first-last+step` or `first-last*factor`.
pub fn list(text: &str) -> Parsed<List> {
    let mut counts = Vec::new();
    for item in text.split(',') {
        let (span, step) = item.split_at(item.find(['+', '*']).unwrap_or(item.len()));
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        let (first, last) = (count(first)?, count(last)?);
        let amount = step.get(1..).map_or(Ok(1), positive)?;
        let next =
            |&at: &usize| if step.starts_with('*') { at.checked_mul(amount) } else { Some(at + amount) };
        let range = std::iter::successors(Some(first), next).take_while(|&at| at <= last);
        let range: Vec<usize> = range.take(MAX_RANGE_LEN + 1).collect();
        if !(1..=MAX_RANGE_LEN).contains(&range.len()) {
            return Err(format!("the range {item} must rise, in at most {MAX_RANGE_LEN} steps"));
        }
        counts.extend(range);
    }
    Ok(List(counts))
}

pub fn positive_list(text: &str) -> Parsed<List> {
    list(text)
        .and_then(|list| if list.0.contains(&0) { Err("expected counts above 0".into()) } else { Ok(list) })
}

/// A [`list`] of [`threads`], with 0 for as many as suit the machine.
pub fn thread_list(text: &str) -> Parsed<List> {
    let list = list(if text == "-1" { "0" } else { text })?;
    list.0.iter().try_for_each(|count| threads(&count.to_string()).map(drop))?;
    Ok(list)
}

/// As in llama.cpp, commas separate paths, unless the whole is a path that exists.
pub fn split_paths(list: &Path) -> Vec<PathBuf> {
    match list.to_str() {
        Some(text) if !list.exists() => text.split(',').map(PathBuf::from).collect(),
        _ => vec![list.to_owned()],
    }
}

fn whole(text: &str, range: RangeInclusive<usize>) -> Parsed<usize> {
    let expected = || format!("expected a whole number from {} to {}", range.start(), range.end());
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(expected)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_take_llama_benchs_ranges() {
        assert_eq!(list("0,2-4,10-20+5,1-9*2"), Ok(List(vec![0, 2, 3, 4, 10, 15, 20, 1, 2, 4, 8])));
        for wrong in ["", "1,", "4-2", "0-8*2", "1-8*1", "1-8+0", "-1", "x"] {
            assert!(list(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_size_is_in_mebibytes_unless_it_has_a_unit() {
        let sizes = ["3", "1.5g", "2 GiB", "64KB", "-1"].map(size);
        assert_eq!(sizes, [3 << 20, 3 << 29, 2 << 30, 64 << 10, u64::MAX].map(Ok));
        assert!(["", "G", "-2", "1B", "nan", "1e3"].iter().all(|wrong| size(wrong).is_err()));
    }

    #[test]
    fn a_logit_bias_needs_its_sign() {
        assert_eq!(logit_bias("7+1.5"), Ok((7, 1.5)));
        assert_eq!(logit_bias("7-inf"), Ok((7, f32::NEG_INFINITY)));
        assert!(["7", "+1", "7+nan", "a+1"].iter().all(|wrong| logit_bias(wrong).is_err()));
    }
}
