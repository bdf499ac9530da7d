//! The table of rates and ratios.

use std::fmt::{self, Write};

use super::rates::Rates;
use crate::Result;

/// One program's results.
pub struct Side<T> {
    pub name: String,
    pub rounds: Vec<Rates<T>>,
}

impl<T> Side<T> {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), rounds: Vec::new() }
    }

    pub fn rates(&self, test: &T) -> Result<Vec<f64>>
    where
        T: Ord + fmt::Display,
    {
        let rates: Option<_> = self.rounds.iter().map(|rates| rates.get(test).copied()).collect();
        Ok(rates.ok_or_else(|| format!("{} gave no result for {test}", self.name))?)
    }
}

/// A Markdown table with a row for each test and peer.
pub fn table<T: Ord + fmt::Display>(kvern: &Side<T>, peers: &[Side<T>]) -> Result<String> {
    let tests = kvern.rounds[0].keys();
    let pairs = tests.flat_map(|test| peers.iter().map(move |peer| [(kvern, test), (peer, test)]));
    table_of(pairs, kvern.rounds.len())
}

/// A Markdown table with a row for each pair: a test of kvern's, and the one that it is divided by.
pub fn table_of<'s, T: Ord + fmt::Display + 's>(
    pairs: impl Iterator<Item = [(&'s Side<T>, &'s T); 2]>,
    rounds: usize,
) -> Result<String> {
    let mut table =
        String::from("| test | peer | kvern's rate | peer's rate | ratio |\n|---|---|---|---|---|\n");
    for [(kvern, test), (peer, other)] in pairs {
        let (ours, theirs) = (kvern.rates(test)?, peer.rates(other)?);
        let ratios = ours.iter().zip(&theirs).map(|(ours, theirs)| ours / theirs).collect();
        let [ours, theirs, ratio] = [ours, theirs, ratios].map(Spread::of);
        let name = if other == test { peer.name.clone() } else { format!("{}, {other}", peer.name) };
        writeln!(table, "| {test} | {name} | {ours:.1} | {theirs:.1} | {ratio:.2} |")?;
    }
    writeln!(table, "\nMedian (range) of {rounds} rounds.")?;
    Ok(table)
}

#[derive(Debug, PartialEq)]
pub struct Spread {
    pub median: f64,
    least: f64,
    most: f64,
}

impl Spread {
    pub fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let last = samples.len() - 1;
        let median = samples[last / 2].midpoint(samples[last.div_ceil(2)]);
        Self { median, least: samples[0], most: samples[last] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { median, least, most }, digits) = (self, f.precision().unwrap_or(0));
        write!(f, "{median:.digits$} ({least:.digits$}–{most:.digits$})")
    }
}

#[cfg(test)]
mod tests {
    use super::super::rates::{Test, parse};
    use super::*;

    fn side(name: &str, prompt: u32, rates: &[u32]) -> Side<Test> {
        let round =
            |rate| parse(&format!(r#"{{"n_prompt": {prompt}, "n_gen": 0, "avg_ts": {rate}}}"#)).unwrap();
        Side { name: name.into(), rounds: rates.iter().map(round).collect() }
    }

    #[test]
    fn the_median_is_the_middle_sample_or_the_mean_of_two() {
        assert_eq!(Spread::of(vec![5.0]), Spread { median: 5.0, least: 5.0, most: 5.0 });
        assert_eq!(Spread::of(vec![9.0, 1.0, 2.0]), Spread { median: 2.0, least: 1.0, most: 9.0 });
        assert_eq!(Spread::of(vec![9.0, 1.0, 4.0, 2.0]), Spread { median: 3.0, least: 1.0, most: 9.0 });
    }

    #[test]
    fn each_ratio_is_taken_within_its_round() {
        // The ratio of the medians would be 2.
        let table = table(&side("kvern", 8, &[30, 40, 90]), &[side("other", 8, &[10, 40, 20])]).unwrap();
        let row = "| pp8 | other | 40.0 (30.0–90.0) | 20.0 (10.0–40.0) | 3.00 (1.00–4.50) |";
        assert_eq!(table.lines().nth(2), Some(row));
    }

    #[test]
    fn a_peer_that_ran_another_test_is_named() {
        let error = table(&side("kvern", 8, &[1]), &[side("other", 9, &[1])]).unwrap_err();
        assert_eq!(error.to_string(), "other gave no result for pp8");
    }
}
