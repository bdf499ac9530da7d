//! Sets minijinja up to behave as the Jinja environment of transformers does.

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, Value};

use super::{costs, invalid, json};

/// The most bytes in a format for the time, each field of which can write hundreds.
const MAX_TIME_FORMAT: usize = 256;

/// Marks an error as raised by the template itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Raised(pub String);

pub fn new() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_debug(false);
    // Jinja lacks these, and no guard covers them.
    environment.remove_global("debug");
    ["chain", "zip"].into_iter().for_each(|name| environment.remove_filter(name));
    costs::add_filters(&mut environment);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", json::tojson);
    environment.add_test("iterable", is_collection);
    environment.add_test("sequence", is_collection);
    environment.add_function("raise_exception", |message: &str| -> Result<(), Error> {
        Err(Error::from(ErrorKind::InvalidOperation).with_source(Raised(message.into())))
    });
    environment
}

/// In Python, strings and dictionaries are iterable sequences too, and `None` is neither.
fn is_collection(value: &Value) -> bool {
    use ValueKind::{Iterable, Map, Seq, String, Undefined};
    matches!(value.kind(), Seq | Iterable | Map | String | Undefined)
}

/// The template function `strftime_now`, for a clock that stands at `now` or else the local time.
pub fn strftime_now(now: Option<jiff::civil::DateTime>) -> Value {
    Value::from_function(move |format: &str| {
        if format.len() > MAX_TIME_FORMAT {
            return Err(invalid(format!("a format for the time is longer than {MAX_TIME_FORMAT} bytes")));
        }
        let now = now.unwrap_or_else(|| jiff::ZonedDateTime::now().datetime());
        jiff::fmt::strtime::format(format, now).map_err(|error| invalid(error.to_string()))
    })
}
