//! What a request asks of its model, before anything is asked of that.

use std::time::Duration;

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::Result;
use crate::fields::{Field, Fields};

/// The fields that hold a request's input, on any route.
const INPUTS: [&str; 5] = ["messages", "prompt", "suffix", "images", "input"];

pub struct Target {
    pub name: Option<String>,
    /// How long the model is to stay once it is idle, if the request says. The inner `None` is for ever.
    pub keep_alive: Option<Option<Duration>>,
    pub is_empty: bool,
}

impl Target {
    pub fn read(mut fields: Fields) -> Result<Self> {
        let is_blank = |value: &Value| *value == "" || *value == json!([]);
        Ok(Self {
            is_empty: INPUTS.iter().all(|name| fields.peek(name).is_none_or(is_blank)),
            keep_alive: fields.take("keep_alive").map(keep_alive).transpose()?,
            name: name(&mut fields)?,
        })
    }

    pub fn unloads(&self) -> bool {
        self.keep_alive == Some(Some(Duration::ZERO))
    }
}

/// Older clients call the field `name`.
pub fn name(fields: &mut Fields) -> Result<Option<String>> {
    let names: [Option<String>; 2] = [fields.get("model")?, fields.get("name")?];
    Ok(names.into_iter().flatten().find(|name| !name.is_empty()))
}

/// Seconds, or a text such as `1h30m`. Any that is negative is for ever.
fn keep_alive(field: Field) -> Result<Option<Duration>> {
    let seconds = match field.value.as_str() {
        Some(text) => text.parse().ok().or_else(|| Some(text.parse::<SignedDuration>().ok()?.as_secs_f64())),
        None => field.value.as_f64(),
    };
    let seconds = seconds.ok_or_else(|| field.invalid("seconds, or a duration such as \"10m\""))?;
    Ok(Duration::try_from_secs_f64(seconds).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_seconds_or_a_text() {
        let read = |value| {
            keep_alive(Field { path: "keep_alive".into(), value }).map(|it| it.map(|it| it.as_millis())).ok()
        };
        let values =
            [json!(0), json!("0"), json!("0s"), json!(1.5), json!("1h30m"), json!("2.5m"), json!("300ms")];
        assert_eq!(
            values.map(read),
            [0, 0, 0, 1500, 5_400_000, 150_000, 300].map(|millis| Some(Some(millis)))
        );
        assert_eq!([json!(-1), json!("-1"), json!("-1s"), json!(1e300)].map(read), [Some(None); 4]);
        assert_eq!([json!("soon"), json!(""), json!(true)].map(read), [None; 3]);
    }
}
