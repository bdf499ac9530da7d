//! The rules for arrays and objects among a tool's arguments, with properties in any order.

use std::collections::BTreeSet;

use kvern_text::ArgumentStyle;
use serde_json::Value;

use super::scalars::as_in_python;
use super::values::Values;
use crate::lark::{quoted, repeated};
use crate::schema::SPACE;

/// A rule's parameter has a bit for each of this many properties. Any more may be repeated.
const MAX_TRACKED: usize = 64;

/// A key that no quotes surround.
const BARE_KEY: &str = r#"/[^\s<>:,{}\[\]"]+/"#;

/// A keyword of Python's.
const KEYWORD: &str = "/[A-Za-z_][A-Za-z0-9_-]*/";

/// A key of JSON. With no `\u`, it cannot be a listed key in disguise.
const JSON_KEY: &str = r#"/"([^"\\\x00-\x1f]|\\["\\nrt])*"/"#;

/// The same in Python's single quotes.
const PYTHON_KEY: &str = r"/'([^'\\\x00-\x1f]|\\[\\nrt])*'/";

/// The expressions for a key and its value.
struct Member {
    whole: String,
    /// The same to the end of the call, where the model forgets the tag that ends the value.
    unclosed: Option<String>,
}

impl<'a> Values<'a, '_> {
    pub fn array(&mut self, schema: &'a Value, style: ArgumentStyle) -> String {
        let is_tuple = schema["prefixItems"].is_array() || schema["items"].is_array();
        if schema["items"].is_array() {
            self.lacking.insert("items");
        }
        let item = self.value(if is_tuple { &Value::Null } else { &schema["items"] }, style);
        let [open, comma, close] = ["[", ",", "]"].map(|mark| self.mark(mark));
        let (least, most) = self.bounds(schema, "minItems", "maxItems");
        let more = repeated(
            &format!("{comma} {item}"),
            least.saturating_sub(1),
            most.map(|most| most.saturating_sub(1)),
        );
        let items = format!("({item} {more})");
        match (least, most) {
            (_, Some(0)) => format!("{open} {close}"),
            (0, _) => format!("{open} {items}? {close}"),
            _ => format!("{open} {items} {close}"),
        }
    }

    /// Unless the schema says otherwise, an object takes other properties only if it lists none. In the tagged
    /// style, it includes the tags that end the call.
    pub fn object(&mut self, schema: &'a Value, takes_none: bool, style: ArgumentStyle) -> String {
        let required: Vec<&str> =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let listed =
            schema["properties"].as_object().into_iter().flatten().filter(|(_, value)| *value != false);
        let listed: Vec<&str> = listed.map(|(key, _)| key.as_str()).collect();
        let mut seen = BTreeSet::new();
        let mut keys: Vec<&str> = required.into_iter().filter(|key| seen.insert(*key)).collect();
        let required = keys.len();
        keys.extend(listed.iter().filter(|key| seen.insert(**key)));
        if required > MAX_TRACKED {
            self.lacking.insert("required");
        }

        let others = &schema["additionalProperties"];
        let has_patterns = schema["patternProperties"].is_object();
        let is_open =
            has_patterns || if others.is_null() { listed.is_empty() && !takes_none } else { others != false };
        let others = if has_patterns { &Value::Null } else { others };
        let takes_python = self.takes_python && style == ArgumentStyle::Json;
        let spell = |key: &str| spelled_key(key, style, takes_python);
        let member = |key| self.member(&spell(key), schema["properties"].get(key).unwrap_or(others), style);
        let mut members: Vec<Member> = keys.iter().copied().map(member).collect();
        let tracked = members.len().min(MAX_TRACKED);
        if is_open {
            let any = match style {
                ArgumentStyle::Json if takes_python => format!("({JSON_KEY} | {PYTHON_KEY})"),
                ArgumentStyle::Json => JSON_KEY.into(),
                ArgumentStyle::Keywords => KEYWORD.into(),
                _ => BARE_KEY.into(),
            };
            let taken = keys
                .iter()
                .copied()
                .chain(schema["properties"].as_object().into_iter().flatten().map(|(key, _)| &**key));
            let taken: Vec<String> = taken.map(spell).chain([quoted("")]).collect();
            let key = self.lark.terminal(&format!("{any} & ~({})", taken.join(" | ")));
            members.push(self.member(&key, others, style));
        }

        let [open, comma, close] = match style {
            ArgumentStyle::Tagged(tags) => {
                [quoted(""), quoted(""), self.lark.spelled(tags.closing.trim_start())]
            }
            ArgumentStyle::Keywords => ["(", ",", ")"].map(|mark| self.mark(mark)),
            _ => ["{", ",", "}"].map(|mark| self.mark(mark)),
        };
        let some = (!members.is_empty())
            .then(|| self.in_any_order(&members, tracked, required.min(tracked), &comma, &close));
        format!("{open} {}", self.lark.choice(some.into_iter().chain((required == 0).then_some(close))))
    }

    fn member(&mut self, key: &str, schema: &'a Value, style: ArgumentStyle) -> Member {
        let (mark, style) =
            if style == ArgumentStyle::Keywords { ("=", ArgumentStyle::Json) } else { (":", style) };
        let value = self.value(schema, style);
        let ArgumentStyle::Tagged(tags) = style else {
            return Member { whole: format!("{key} {} {value}", self.mark(mark)), unclosed: None };
        };
        let key = format!("{} {key}", self.lark.spelled(tags.before_key));
        let opening = self.lark.spelled(tags.before_value);
        let unclosed = self.unclosed_string(schema, tags).map(|value| format!("{key} {opening} {value}"));
        Member { whole: format!("{key} {value}"), unclosed }
    }

    /// One or more of `members`, and `close`. The first `tracked` come once at most, and the first `required` must.
    fn in_any_order(
        &mut self,
        members: &[Member],
        tracked: usize,
        required: usize,
        comma: &str,
        close: &str,
    ) -> String {
        if tracked == 0 {
            let whole = self.lark.choice(members.iter().map(|member| member.whole.clone()));
            let unclosed = members.iter().filter_map(|member| member.unclosed.clone());
            let last = self.lark.choice(unclosed.chain([format!("{whole} {close}")]));
            return format!("({whole} {comma})* {last}");
        }
        // The parameter of these rules has a bit set for each member that has been written.
        let (some, rest) = (self.lark.declare(), self.lark.declare());
        let may_end = if required == 0 { String::new() } else { format!("%if is_ones([0:{required}])") };
        let mut choices = Vec::new();
        for (bit, Member { whole, unclosed }) in members.iter().enumerate() {
            let (written, is_new) = match bit < tracked {
                true => (format!("set_bit({bit})"), format!("%if bit_clear({bit})")),
                false => ("_".into(), String::new()),
            };
            choices.push(format!("{whole} {rest}::{written} {is_new}"));
            match unclosed {
                Some(unclosed) if required == 0 => choices.push(format!("{unclosed} {is_new}")),
                Some(unclosed) => {
                    let last = self.lark.declare();
                    self.lark.define(&format!("{last}::_"), &format!("{unclosed} {may_end}"));
                    choices.push(format!("{last}::{written} {is_new}"));
                }
                None => {}
            }
        }
        self.lark.define(&format!("{some}::_"), &choices.join(" | "));
        let may_go_on =
            if members.len() > tracked { String::new() } else { format!("%if not(is_ones([0:{tracked}]))") };
        self.lark
            .define(&format!("{rest}::_"), &format!("{close} {may_end} | {comma} {some}::_ {may_go_on}"));
        self.lark.choice([format!("{some}::0x0")])
    }

    /// A mark of JSON, with the white space that may lie inside it.
    fn mark(&mut self, mark: &str) -> String {
        let [before, after] = if "]})".contains(mark) {
            [format!("/{SPACE}/?"), String::new()]
        } else {
            [String::new(), format!("/{SPACE}/?")]
        };
        self.lark.terminal(&format!("{before} {} {after}", quoted(mark)))
    }
}

/// An expression for the ways to write a key.
fn spelled_key(key: &str, style: ArgumentStyle, takes_python: bool) -> String {
    if style != ArgumentStyle::Json {
        return quoted(key);
    }
    let key = Value::from(key);
    let json = quoted(&key.to_string());
    match as_in_python(&key).filter(|_| takes_python) {
        Some(python) => format!("({json} | {})", quoted(&python)),
        None => json,
    }
}
