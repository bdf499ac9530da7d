//! The results of `kvern bench`, under llama-bench's field names.

use std::path::Path;

use clap::ValueEnum;
use indicatif::HumanBytes;
use itertools::Itertools;
use kvern_engine::Options;
use kvern_models::Model;
use kvern_tools::Samples;
use kvern_tools::bench::Test;
use serde::Serialize;

use crate::outcome::Result;
use crate::table::{Tally, big_count, markdown};

#[derive(Serialize)]
pub struct Row {
    model_filename: String,
    model_size: u64,
    model_n_params: u64,
    backends: String,
    n_threads: usize,
    n_ubatch: usize,
    type_k: String,
    type_v: String,
    n_parallel: usize,
    n_prompt: usize,
    n_gen: usize,
    n_depth: usize,
    test: String,
    avg_ts: f64,
    stddev_ts: f64,
}

impl Row {
    pub fn new(
        (model, path): (&Model, &Path),
        (device, threads): (&str, usize),
        options: &Options,
        test: Test,
        rates: &Samples,
    ) -> Self {
        let total = Tally::of(model.tensors());
        Self {
            model_filename: path.display().to_string(),
            model_size: total.bytes,
            model_n_params: total.parameters,
            backends: device.to_uppercase(),
            n_threads: threads,
            n_ubatch: options.chunk,
            type_k: options.key_type.name().to_lowercase(),
            type_v: options.value_type.name().to_lowercase(),
            n_parallel: test.sequences,
            n_prompt: test.prompt,
            n_gen: test.generate,
            n_depth: test.depth,
            test: test.to_string(),
            avg_ts: rates.mean(),
            stddev_ts: rates.deviation(),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Layout {
    Md,
    Json,
    Jsonl,
    Csv,
}

impl Layout {
    pub fn render(self, rows: &[Row]) -> Result<String> {
        Ok(match self {
            Self::Md => table(rows),
            Self::Json => serde_json::to_string_pretty(rows)? + "\n",
            Self::Jsonl => {
                rows.iter().map(|row| serde_json::to_string(row).map(|line| line + "\n")).try_collect()?
            }
            Self::Csv => {
                let mut writer = csv::Writer::from_writer(Vec::new());
                rows.iter().try_for_each(|row| writer.serialize(row))?;
                String::from_utf8(writer.into_inner()?)?
            }
        })
    }
}

/// A title, a value that goes without saying, and the cell for a row.
type Column = (&'static str, &'static str, fn(&Row) -> String);

const COLUMNS: &[Column] = &[
    ("model", "", |row| Path::new(&row.model_filename).file_name().unwrap_or_default().display().to_string()),
    ("size", "", |row| HumanBytes(row.model_size).to_string()),
    ("params", "", |row| big_count(row.model_n_params)),
    ("backend", "", |row| row.backends.clone()),
    ("threads", "", |row| row.n_threads.to_string()),
    ("n_ubatch", "512", |row| row.n_ubatch.to_string()),
    ("type_k", "f16", |row| row.type_k.clone()),
    ("type_v", "f16", |row| row.type_v.clone()),
    ("sequences", "1", |row| row.n_parallel.to_string()),
    ("test", "", |row| row.test.clone()),
    ("t/s", "", |row| format!("{:.2} ± {:.2}", row.avg_ts, row.stddev_ts)),
];

fn table(rows: &[Row]) -> String {
    let columns = COLUMNS.iter().filter(|(_, usual, cell)| rows.iter().any(|row| cell(row) != *usual));
    let cells = |row| columns.clone().map(|(.., cell)| cell(row)).collect_vec();
    markdown(&columns.clone().map(|(title, ..)| *title).collect_vec(), &rows.iter().map(cells).collect_vec())
}
