//! A caller's replacement for one of a model's keys, written as for llama.cpp's `--override-kv`.

use std::str::FromStr;

use kvern_files::Value;

/// A key, and the value that it is to have.
///
/// ```
/// let parse = |text: &str| text.parse::<kvern_models::KeyOverride>();
/// assert_eq!(parse("llama.expert_used_count=int:3")?.value, 3_u32.into());
/// assert!(parse("llama.expert_used_count=3").is_err());
/// # Ok::<(), String>(())
/// ```
#[derive(Clone, Debug)]
pub struct KeyOverride {
    /// The key's whole name.
    pub key: String,
    /// What replaces its value.
    pub value: Value,
}

impl FromStr for KeyOverride {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('=').and_then(|(key, typed)| Some((key, typed.split_once(':')?)));
        let Some((key, (kind, written))) = parts.filter(|(key, _)| !key.is_empty()) else {
            return Err(format!("expected KEY=TYPE:VALUE, not {text:?}"));
        };
        let value = match kind {
            "int" => written
                .parse::<u32>()
                .map(Value::from)
                .or_else(|_| written.parse::<i64>().map(Value::from))
                .ok(),
            "float" => written.parse::<f32>().ok().filter(|number| number.is_finite()).map(Value::from),
            "bool" => written.parse::<bool>().ok().map(Value::from),
            "str" => Some(written.into()),
            _ => return Err(format!("expected the type int, float, bool or str, not {kind:?}")),
        };
        Ok(Self { key: key.into(), value: value.ok_or_else(|| format!("{written:?} is no {kind}"))? })
    }
}
