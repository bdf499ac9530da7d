//! The scoreboard as bars: prompts on the left, decoding on the right, and each test to its own scale.

use super::{Row, figure};

pub const NAMES: [&str; 4] = ["kvern", "llama.cpp", "ik_llama.cpp", "Ceiling"];
const COLOURS: [&str; 4] = ["#c2410c", "#64748b", "#2563eb", "#d4d4d8"];

const MARGIN: usize = 20;
const COLUMN: usize = 400;
const LONGEST_BAR: f64 = 320.0;
const LINE: usize = 16;
/// The lines that a test takes: its name, its bars and a gap.
const GROUP: usize = NAMES.len() + 2;

pub fn draw(rows: &[Row]) -> String {
    let text =
        |x: usize, line: usize, text: &str| format!("<text x='{x}' y='{}'>{text}</text>\n", line * LINE + 11);
    let bar = |x: usize, line: usize, len: usize, colour: &str, inner: &str| {
        format!(
            "<rect x='{x}' y='{}' width='{len}' height='13' fill='{colour}'>{inner}</rect>\n",
            line * LINE
        )
    };
    let mut body = text(MARGIN, 1, "Tokens a second");
    for (index, (name, colour)) in NAMES.iter().zip(COLOURS).enumerate() {
        let x = MARGIN + 130 * (index + 1);
        body += &(bar(x, 1, 13, colour, "") + &text(x + 18, 1, name));
    }
    let mut lines = [3; 2];
    for Row { model, test, rates, .. } in rows {
        let column = usize::from(!test.starts_with("pp"));
        let (x, line) = (MARGIN + column * COLUMN, lines[column]);
        let most = rates.iter().flatten().copied().fold(0.0, f64::max);
        body += &text(x, line, &format!("{model}, {test}").replace('&', "&amp;").replace('<', "&lt;"));
        let known = rates.iter().enumerate().filter_map(|(index, rate)| Some((index, (*rate)?)));
        for (below, (index, rate)) in (line + 1..).zip(known) {
            let len = (rate / most * LONGEST_BAR) as usize;
            body += &bar(x, below, len, COLOURS[index], &format!("<title>{}</title>", NAMES[index]));
            body += &text(x + len + 5, below, &figure(rate));
        }
        lines[column] += GROUP;
    }
    let (width, height) = (2 * COLUMN, lines[0].max(lines[1]) * LINE);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    )
}
