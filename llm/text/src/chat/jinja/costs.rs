//! The filters that guards call: what an operation pays for its operands, and copies that keep values plain.

use minijinja::value::{Tuple, ValueKind};
use minijinja::{Environment, Error, State, Value};

use super::invalid;

// No template can shadow these names.
pub const PAY: &str = "(pay)";
pub const COPY: &str = "(copy)";
pub const LIST: &str = "(list)";

const STEP_BYTES: u64 = 64;
/// Twice what JSON may have. Printing, comparing and freeing a value all recurse.
const MAX_DEPTH: usize = 256;

pub fn add_filters(environment: &mut Environment) {
    environment.add_filter(PAY, |state: &State, operands: &Value| {
        let mut operands: Vec<Value> = operands.try_iter()?.collect();
        let name = operands.pop().unwrap_or_default();
        pay(state, name.as_str().unwrap_or_default(), &operands)?;
        // Unpacking leaves the first on top.
        operands.reverse();
        Ok::<_, Error>(operands)
    });
    environment.add_filter(COPY, |state: &State, value: &Value| {
        walk(value, &mut |_| state.consume_fuel(1))?;
        copy(value)
    });
    environment.add_filter(LIST, |state: &State, value: &Value| {
        if value.kind() != ValueKind::Iterable {
            return Ok(value.clone());
        }
        value.try_iter()?.map(|item| state.consume_fuel(1).map(|()| item)).collect()
    });
}

/// Whether a filter, test or method leaves alone the parts of the value that it is applied to.
pub fn reads_no_parts(name: &str) -> bool {
    matches!(name, "[]" | "length" | "first" | "last" | "list" | "reverse" | "default")
        || matches!(name, "get" | "keys" | "values" | "items")
        || matches!(name, "defined" | "undefined" | "none" | "true" | "false" | "boolean" | "number")
        || matches!(name, "mapping" | "iterable" | "sequence")
}

/// Gives `visit` the length of the text, if any, of a value and each of its parts.
pub fn walk(value: &Value, visit: &mut impl FnMut(u64) -> Result<(), Error>) -> Result<(), Error> {
    walk_from(0, value, visit)
}

fn walk_from(
    depth: usize,
    value: &Value,
    visit: &mut impl FnMut(u64) -> Result<(), Error>,
) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(invalid(format!("a value nests more than {MAX_DEPTH} deep")));
    }
    visit(text_len(value))?;
    let mut inner = |part: Value| walk_from(depth + 1, &part, visit);
    match value.kind() {
        ValueKind::Map => pairs(value).try_for_each(|(key, item)| inner(key).and_then(|()| inner(item))),
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.try_for_each(inner),
        _ => Ok(()),
    }
}

fn pay(state: &State, name: &str, operands: &[Value]) -> Result<(), Error> {
    let [first, rest @ ..] = operands else { return Ok(()) };
    // Returns the bytes that they come to.
    let pay_for = |values: &[Value]| {
        let mut total = 0;
        let mut visit = |len| {
            total += STEP_BYTES + len;
            state.consume_fuel(1 + len / STEP_BYTES)
        };
        values.iter().try_for_each(|value| walk(value, &mut visit)).map(|()| total)
    };
    if name == "in" && rest.iter().all(|container| container.kind() == ValueKind::Map) {
        return pay_for(&operands[..1]).map(drop);
    }
    let (len, rest_bytes) = (text_len(first), pay_for(rest)?);
    if reads_no_parts(name) {
        return state.consume_fuel(len / STEP_BYTES);
    }
    let first_bytes = pay_for(&operands[..1])?;
    // minijinja charges for what is made. So do these, where that can be far more than was read.
    let further_bytes = match name {
        "*" => {
            let times = operands.iter().filter_map(Value::as_usize).max().unwrap_or(0);
            operands.iter().map(text_len).sum::<u64>().saturating_mul(times as u64)
        }
        "replace" | "indent" => {
            let text = first.as_str().unwrap_or_default();
            let sought = rest.first().and_then(Value::as_str).filter(|_| name == "replace").unwrap_or("\n");
            (text.matches(sought).count() as u64).saturating_mul(longest_filler(rest)?)
        }
        "join" if first.as_str().is_some() => len.saturating_mul(rest_bytes / STEP_BYTES),
        "join" | "tojson" => (first_bytes / STEP_BYTES).saturating_mul(longest_filler(rest)?),
        "format" => formatted_len(first.as_str().unwrap_or_default(), rest_bytes),
        "strip" | "lstrip" | "rstrip" | "trim" => len.saturating_mul(rest.iter().map(text_len).sum()),
        "split" | "splitlines" | "lines" => 16 * len,
        "select" | "reject" | "selectattr" | "rejectattr" | "sort" | "groupby" | "unique" => {
            rest_bytes.saturating_mul(first.len().unwrap_or(0) as u64)
        }
        "map" => {
            // minijinja ignores white space in a filter's name.
            let inner =
                rest.first().and_then(Value::as_str).map(|name| name.split_whitespace().collect::<String>());
            let arguments = &rest[usize::from(inner.is_some())..];
            let pay_inner = |item| pay(state, inner.as_deref().unwrap_or(""), &[&[item], arguments].concat());
            return first.try_iter().into_iter().flatten().try_for_each(pay_inner);
        }
        _ => 0,
    };
    state.consume_fuel(further_bytes / STEP_BYTES)
}

/// The longest text, or the greatest width, among some arguments.
fn longest_filler(arguments: &[Value]) -> Result<u64, Error> {
    let mut longest = 0;
    for argument in arguments {
        let named = pairs(argument).map(|(_, value)| value);
        let widths = named.chain([argument.clone()]).filter_map(|value| value.as_usize());
        longest = longest.max(widths.max().unwrap_or(0) as u64);
        walk(argument, &mut |len| {
            longest = longest.max(len);
            Ok(())
        })?;
    }
    Ok(longest)
}

/// The most that a format can write: each field may hold every argument, and each number may be a width.
fn formatted_len(format: &str, argument_bytes: u64) -> u64 {
    let fields = format.split(['%', '{']).skip(1);
    let width = |field: &str| {
        let numbers = field.split(|letter: char| !letter.is_ascii_digit());
        numbers.filter_map(|digits| digits.parse().ok()).fold(0, u64::saturating_add)
    };
    fields.map(|field| width(field).saturating_add(argument_bytes)).fold(0, u64::saturating_add)
}

/// A value that refers to no namespace, loop or view. A namespace holds only those, so there are no cycles.
fn copy(value: &Value) -> Result<Value, Error> {
    Ok(match value.kind() {
        ValueKind::Map => {
            let pairs = pairs(value).map(|(key, item)| Ok((copy(&key)?, copy(&item)?)));
            Value::from_pairs(pairs.collect::<Result<Vec<_>, Error>>()?)
        }
        ValueKind::Seq | ValueKind::Iterable => {
            let items = value.try_iter()?.map(|item| copy(&item)).collect::<Result<Vec<_>, _>>()?;
            if value.is_tuple() { Tuple::from(items).into() } else { items.into() }
        }
        _ => value.clone(),
    })
}

fn pairs(map: &Value) -> impl Iterator<Item = (Value, Value)> {
    map.as_object().and_then(|map| map.try_iter_pairs()).into_iter().flatten()
}

fn text_len(value: &Value) -> u64 {
    value.as_str().map_or(0, str::len) as u64
}
