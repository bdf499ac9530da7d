//! Reads the rates that a program prints: llama-bench's JSON, or plain lines.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use crate::Result;

/// The rate of each test in one run.
pub type Rates<T> = BTreeMap<T, f64>;

/// The fields are in this order so that prompts sort first.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Test {
    #[serde(default)]
    pub n_depth: u32,
    pub n_gen: u32,
    pub n_prompt: u32,
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.n_prompt, self.n_gen) {
            (prompt, 0) => write!(f, "pp{prompt}")?,
            (0, generate) => write!(f, "tg{generate}")?,
            (prompt, generate) => write!(f, "pp{prompt}+tg{generate}")?,
        }
        if self.n_depth > 0 { write!(f, " @ d{}", self.n_depth) } else { Ok(()) }
    }
}

#[derive(Deserialize)]
struct Row {
    #[serde(flatten)]
    test: Test,
    avg_ts: f64,
}

/// Takes each result by itself, because a peer may write its log between them.
pub fn parse(output: &str) -> Result<Rates<Test>> {
    let row_at = |start| Row::deserialize(&mut serde_json::Deserializer::from_str(&output[start..])).ok();
    let mut rates = Rates::new();
    for Row { test, avg_ts } in output.match_indices('{').filter_map(|(start, _)| row_at(start)) {
        if avg_ts <= 0.0 {
            return Err(format!("{test} has a rate of {avg_ts}").into());
        }
        if rates.insert(test, avg_ts).is_some() {
            return Err(format!("{test} has several results; give each setting as a peer of its own").into());
        }
    }
    if rates.is_empty() {
        return Err(format!("no JSON with n_prompt, n_gen and avg_ts in {output:?}").into());
    }
    Ok(rates)
}

/// Reads lines such as `training, images a second: 90000`.
pub fn parse_lines(output: &str) -> Result<Rates<String>> {
    let figures = output.lines().filter_map(|line| line.split_once(": "));
    let rates = figures.filter(|(test, _)| test.ends_with(" a second"));
    let rates: Rates<String> =
        rates.map(|(test, rate)| Ok((test.trim().into(), rate.parse()?))).collect::<Result<_>>()?;
    if rates.is_empty() { Err(format!("no rate in {output:?}").into()) } else { Ok(rates) }
}

/// Reads either form, and names each test.
pub fn parse_either(output: &str) -> Result<Rates<String>> {
    parse_lines(output)
        .or_else(|_| Ok(parse(output)?.into_iter().map(|(test, rate)| (test.to_string(), rate)).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rates_are_read() {
        let rates = parse_lines("epoch 1 loss: 0.5\ntraining, images a second: 9\n").unwrap();
        assert_eq!(Vec::from_iter(rates), [("training, images a second".into(), 9.0)]);
        assert!(parse_lines("epoch 1 loss: 0.5").is_err());
    }

    #[test]
    fn results_are_found_among_log_lines_and_other_fields() {
        let output = r#"[
            === repacked {113} tensors
            {"n_prompt": 0, "n_gen": 128, "n_depth": 4096, "avg_ts": 25, "samples_ts": [24, 26]},
            {"n_prompt": 8, "n_gen": 4, "n_depth": 0, "avg_ts": 50},
            {"cpu_info": "{x}", "n_prompt": 512, "n_gen": 0, "avg_ts": 113.5}
        ]"#;
        let rates: Vec<_> =
            parse(output).unwrap().iter().map(|(test, rate)| format!("{test}: {rate}")).collect();
        assert_eq!(rates, ["pp512: 113.5", "pp8+tg4: 50", "tg128 @ d4096: 25"]);
    }

    #[test]
    fn output_that_gives_no_ratio_is_refused() {
        let row = |rate| format!(r#"{{"n_prompt": 8, "n_gen": 0, "avg_ts": {rate}}}"#);
        let cases =
            [("| pp8 | 3 |".into(), "no JSON"), (row(0), "a rate of 0"), (row(1) + &row(2), "several")];
        for (output, cause) in cases {
            assert!(parse(&output).unwrap_err().to_string().contains(cause), "{output}");
        }
    }
}
