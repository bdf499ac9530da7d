//! Sets minijinja up to behave as the Jinja environment of transformers does.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};
use regex_automata::meta::Regex;

/// The name under which the environment holds its one template.
pub const NAME: &str = "chat template";

/// A unit is one instruction or 64 bytes of data. A turn of a conversation takes a few hundred.
const FUEL: u64 = 1 << 24;

/// Marks an error as raised by the template itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Raised(pub String);

pub fn environment(source: &str) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", super::json::tojson);
    environment.add_test("iterable", is_collection);
    environment.add_test("sequence", is_collection);
    environment.add_function("raise_exception", |message: String| -> Result<(), Error> {
        Err(Error::from(ErrorKind::InvalidOperation).with_source(Raised(message)))
    });
    // Jinja reads every line ending as a line feed.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    environment.add_template_owned(NAME, without_generation_tags(&source))?;
    Ok(environment)
}

/// In Python, strings and dictionaries are iterable sequences too, and `None` is neither.
fn is_collection(value: &Value) -> bool {
    use ValueKind::{Iterable, Map, Seq, String, Undefined};
    matches!(value.kind(), Seq | Iterable | Map | String | Undefined)
}

/// `{% generation %}` marks the text to train on. A block that always runs trims white space alike.
fn without_generation_tags(source: &str) -> String {
    let tags = Regex::new(r"(?-u)\{%[-+]?\s*(?:end)?generation\s*[-+]?%\}").expect("a built-in pattern");
    let mut result = String::new();
    let mut copied = 0;
    for found in tags.find_iter(source) {
        result += &source[copied..found.start()];
        result += &source[found.range()].replace("endgeneration", "endif").replace("generation", "if true");
        copied = found.end();
    }
    result + &source[copied..]
}

/// The template function `strftime_now`, for a clock that stands at `now` or else the local time.
pub fn strftime_now(now: Option<jiff::civil::DateTime>) -> Value {
    Value::from_function(move |format: &str| {
        let now = now.unwrap_or_else(|| jiff::ZonedDateTime::now().datetime());
        jiff::fmt::strtime::format(format, now)
            .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
    })
}
