//! Reads the fields of a request. A wrong value is an error that gives its path, and `null` means absent.

use std::collections::BTreeSet;
use std::fmt::{Debug, Display};
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use kvern_base::log;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::caller::Caller;
use crate::{Error, Kind, Result, lacking};

/// The most things that the log reports as ignored, since clients choose their names.
const MAX_NOTICES: usize = 500;

/// A JSON object, whose fields are taken out as they are read.
pub struct Fields {
    path: String,
    map: Map<String, Value>,
    /// Whether these ask for an answer, which a field that is left unread might have changed.
    generates: bool,
    /// Who sent the request, if these are its outermost fields.
    pub caller: Caller,
}

/// A value, and its place in the request.
pub struct Field {
    pub path: String,
    pub value: Value,
}

impl Fields {
    pub fn root(map: Map<String, Value>) -> Self {
        Self::new(String::new(), map)
    }

    fn new(path: String, map: Map<String, Value>) -> Self {
        Self { path, map, generates: false, caller: Caller::default() }
    }

    pub fn sent_by(mut self, caller: Caller) -> Self {
        self.caller = caller;
        self
    }

    pub fn peek(&self, name: &str) -> Option<&Value> {
        self.map.get(name).filter(|value| !value.is_null())
    }

    pub fn take(&mut self, name: &str) -> Option<Field> {
        let value = self.map.swap_remove(name).filter(|value| !value.is_null())?;
        Some(Field { path: self.path_of(name), value })
    }

    /// The first that is present of several names for one thing.
    pub fn take_any(&mut self, names: &[&str]) -> Option<Field> {
        names.iter().fold(None, |first, name| first.or(self.take(name)))
    }

    pub fn need(&mut self, name: &str) -> Result<Field> {
        self.take(name).ok_or_else(|| Kind::Invalid.error(format!("{} is required", self.path_of(name))))
    }

    pub fn get<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        self.take(name).map(Field::parse).transpose()
    }

    pub fn get_or_default<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T> {
        Ok(self.get(name)?.unwrap_or_default())
    }

    pub fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.need(name)?.parse()
    }

    /// An object, which is empty if it is absent.
    pub fn object(&mut self, name: &str) -> Result<Self> {
        let absent = Self::new(self.path_of(name), Map::new());
        self.take(name).map_or(Ok(absent), Field::object)
    }

    /// A list of objects, which is empty if it is absent.
    pub fn objects(&mut self, name: &str) -> Result<Vec<Self>> {
        self.take(name).map_or(Ok(Vec::new()), Field::objects)
    }

    pub fn invalid(&self, name: &str, expected: impl Display) -> Error {
        Kind::Invalid.error(format!("{} must be {expected}", self.path_of(name)))
    }

    /// Refuses a field that would change the answer and that kvern lacks, unless its value asks for nothing.
    pub fn refuse(&mut self, name: &str, neutral: impl Into<Value>) -> Result<()> {
        let neutral = neutral.into();
        let is_neutral =
            |value: &Value| *value == neutral || value.is_number() && value.as_f64() == neutral.as_f64();
        match self.take(name) {
            Some(field) if !is_neutral(&field.value) => Err(field.error("is not supported")),
            _ => Ok(()),
        }
    }

    /// Takes fields that are known, and make no difference to the answer.
    pub fn skip(&mut self, names: &[&str]) {
        self.take_any(names);
    }

    pub fn mark_generating(&mut self) {
        self.generates = true;
    }

    /// Refuses the unread fields that would change an answer, and logs the unknown ones.
    pub fn finish(self) -> Result<()> {
        for (name, value) in self.map.iter().filter(|(_, value)| !value.is_null()) {
            match lacking::is_off(name, value).filter(|_| self.generates) {
                Some(true) => {}
                Some(false) => {
                    return Err(Kind::Invalid.error(format!("{name} is not supported on this route")));
                }
                None => ignore("the unknown field", name),
            }
        }
        Ok(())
    }

    fn path_of(&self, name: &str) -> String {
        if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) }
    }
}

impl Field {
    pub fn parse<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_value(self.value)
            .map_err(|error| Kind::Invalid.error(format!("{}: {}", self.path, shortened(&error.to_string()))))
    }

    pub fn object(self) -> Result<Fields> {
        match self.value {
            Value::Object(map) => Ok(Fields::new(self.path, map)),
            _ => Err(self.invalid("an object")),
        }
    }

    pub fn list(self) -> Result<impl ExactSizeIterator<Item = Self>> {
        let Value::Array(items) = self.value else { return Err(self.invalid("a list")) };
        Ok(items
            .into_iter()
            .enumerate()
            .map(move |(index, value)| Self { path: format!("{}[{index}]", self.path), value }))
    }

    pub fn objects(self) -> Result<Vec<Fields>> {
        self.list()?.map(Self::object).collect()
    }

    pub fn number(&self, range: RangeInclusive<f32>) -> Result<f32> {
        let number = self.value.as_f64().map(|number| number as f32).filter(|number| range.contains(number));
        number.ok_or_else(|| self.outside("a number", range))
    }

    /// Some clients write every number as a float, so `5.0` will do. One too large for an `i64` saturates.
    pub fn integer(&self, range: RangeInclusive<i64>) -> Result<i64> {
        let whole = || self.value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64);
        let integer = self.value.as_i64().or_else(whole).filter(|integer| range.contains(integer));
        integer.ok_or_else(|| match range.into_inner() {
            (i64::MIN, i64::MAX) => self.invalid("a whole number"),
            (least, i64::MAX) => self.invalid(format!("a whole number, {least} or more")),
            (least, most) => self.outside("a whole number", least..=most),
        })
    }

    /// A count, or `None` for -1.
    pub fn limit(&self) -> Result<Option<usize>> {
        Ok(self.integer(-1..=i64::MAX)?.try_into().ok())
    }

    pub fn invalid(&self, expected: impl Display) -> Error {
        let found = match &self.value {
            Value::Array(items) => format!("a list of {}", items.len()),
            Value::Object(_) => "an object".into(),
            scalar => shortened(&scalar.to_string()),
        };
        self.error(format!("must be {expected}, not {found}"))
    }

    pub fn error(&self, problem: impl Display) -> Error {
        Kind::Invalid.error(format!("{} {problem}", self.path))
    }

    fn outside(&self, kind: &str, range: RangeInclusive<impl Debug>) -> Error {
        self.invalid(format!("{kind} from {:?} to {:?}", range.start(), range.end()))
    }
}

/// Logs that something is ignored, the first time that it is seen.
pub fn ignore(what: &str, name: &str) {
    static SEEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let notice = format!("ignoring {what} {}", shortened(name).escape_debug());
    let mut seen = SEEN.lock().unwrap_or_else(PoisonError::into_inner);
    if seen.len() < MAX_NOTICES && seen.insert(notice.clone()) {
        drop(seen);
        log::warn!("{notice}");
    }
}

/// A text's two ends, since it may quote megabytes of a request.
fn shortened(text: &str) -> String {
    const END: usize = 100;
    if text.len() <= 2 * END {
        return text.into();
    }
    format!(
        "{}…{}",
        &text[..text.floor_char_boundary(END)],
        &text[text.ceil_char_boundary(text.len() - END)..]
    )
}
