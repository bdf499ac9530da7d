//! Adds up figures and lays them out for people to read.

use kvern_files::TensorEntry;
use serde::Serialize;

/// A cell that is wider than this juts out, and does not widen every other row.
const MAX_WIDTH: usize = 200;

/// The size of some tensors.
#[derive(Default, Serialize)]
pub struct Tally {
    pub tensors: usize,
    pub parameters: u64,
    pub bytes: u64,
}

impl Tally {
    pub fn of<'t>(tensors: impl IntoIterator<Item = &'t TensorEntry>) -> Self {
        tensors.into_iter().fold(Self::default(), |sum, tensor| Self {
            tensors: sum.tensors + 1,
            parameters: sum.parameters + tensor.shape.iter().product::<usize>() as u64,
            bytes: sum.bytes + tensor.bytes() as u64,
        })
    }
}

/// A Markdown table with even columns, those of figures aligned to the right.
pub fn markdown<S: AsRef<str>>(header: &[&str], rows: &[impl AsRef<[S]>]) -> String {
    let mut lines = vec![String::from("|"); rows.len() + 2];
    for (column, title) in header.iter().enumerate() {
        let cells = || rows.iter().map(|row| row.as_ref()[column].as_ref());
        let width =
            cells().chain([*title, "---"]).map(|cell| cell.chars().count()).max().unwrap_or(0).min(MAX_WIDTH);
        let is_figures = cells().all(|cell| cell.starts_with(|first: char| first.is_ascii_digit()));
        let rule = "-".repeat(width - 1) + if is_figures { ":" } else { "-" };
        for (line, cell) in lines.iter_mut().zip([*title, &rule].into_iter().chain(cells())) {
            *line += &if is_figures { format!(" {cell:>width$} |") } else { format!(" {cell:width$} |") };
        }
    }
    lines.join("\n") + "\n"
}

/// A count such as `1.24 B` or `134.52 M`.
pub fn big_count(count: u64) -> String {
    match count as f64 {
        count @ 1e9.. => format!("{:.2} B", count / 1e9),
        count @ 1e6.. => format!("{:.2} M", count / 1e6),
        _ => count.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_align_to_the_right() {
        let table = markdown(&["test", "t/s"], &[["pp512", "100 ± 1"], ["tg8", "9 ± 1"]]);
        assert_eq!(
            table,
            "| test  |     t/s |\n| ----- | ------: |\n| pp512 | 100 ± 1 |\n| tg8   |   9 ± 1 |\n"
        );
    }
}
