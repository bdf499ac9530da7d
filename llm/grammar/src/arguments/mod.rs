//! The grammar of a tool's arguments, in each style.
//!
//! llguidance knows only JSON, with properties in the schema's order. That suits a strict tool's JSON. But a
//! model that is merely offered a tool writes them in any order, and would lose those that it had passed.

mod containers;
mod scalars;
mod strings;
mod values;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kvern_text::{ArgumentStyle, Tool};
use llguidance::api::TopLevelGrammar;
use serde_json::{Value, json};

use super::lark::Lark;
use super::{Refusable, schema};
use values::Values;

/// The most values in the schemas of all tools together.
const MAX_VALUES: usize = 50_000;

/// How much of the schemas to enforce.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Full,
    /// For when that has failed. Strict tools are tried one by one, and the others take any object.
    Shape,
}

pub(super) struct Arguments {
    detail: Detail,
    /// Two formats may share a style.
    written: Vec<(ArgumentStyle, Vec<String>)>,
    /// The values in the schemas that have been enforced.
    values: usize,
    /// For each tool, the keywords that are not enforced.
    lacking: BTreeMap<String, BTreeSet<&'static str>>,
    /// Whether llguidance can enforce each scalar's schema that has been tried.
    tried: HashMap<String, bool>,
}

impl Arguments {
    pub fn new(detail: Detail) -> Self {
        Self { detail, written: Vec::new(), values: 0, lacking: BTreeMap::new(), tried: HashMap::new() }
    }

    /// Adds the rules for the arguments of each of `tools`, which are the same on every call, and returns the
    /// expressions that match them.
    pub fn write(
        &mut self,
        tools: &[&Tool],
        style: ArgumentStyle,
        lark: &mut Lark,
    ) -> Refusable<Vec<String>> {
        if let Some((_, written)) = self.written.iter().find(|(known, _)| *known == style) {
            return Ok(written.clone());
        }
        self.values = 0;
        let mut written = Vec::new();
        for tool in tools {
            let named = |reason| format!("in the strict tool {:?}, {reason}", tool.name);
            written.push(if tool.strict {
                self.strict(tool, style, lark).map_err(named)?
            } else {
                self.lenient(tool, style, lark)
            });
        }
        self.written.push((style, written.clone()));
        Ok(written)
    }

    /// A line for each tool whose schema is not enforced in full.
    pub fn warnings(self) -> impl Iterator<Item = String> {
        self.lacking.into_iter().filter(|(_, keywords)| !keywords.is_empty()).map(|(tool, keywords)| {
            format!("calls to the tool {tool:?} are not held to its {}", listed(keywords))
        })
    }

    /// A [`CallChecker`](crate::CallChecker) validates what this cannot enforce, so it is refused if that could not.
    fn strict(&mut self, tool: &Tool, style: ArgumentStyle, lark: &mut Lark) -> Refusable<String> {
        self.admit(&tool.parameters)?;
        let mut parameters = match &tool.parameters {
            Value::Null => json!({"additionalProperties": false}),
            parameters @ Value::Object(_) => parameters.clone(),
            _ => return Err("the parameters are not a JSON object".into()),
        };
        if parameters.get("type").is_some_and(|kind| kind != "object") {
            return Err("the parameters' type is not object".into());
        }
        if style != ArgumentStyle::Json {
            let (written, lacking) = Values::write(&parameters, style, lark, &mut self.tried);
            if !lacking.is_empty() {
                schema::validator(&parameters)?;
            }
            return Ok(written);
        }
        parameters["type"] = "object".into();
        let (written, _) = schema::write_loosely(&parameters, lark)?;
        if self.detail == Detail::Shape {
            schema::try_out(TopLevelGrammar::from_lark(format!("start: {written}")))?;
        }
        Ok(lark.choice([written]))
    }

    fn lenient(&mut self, tool: &Tool, style: ArgumentStyle, lark: &mut Lark) -> String {
        let is_enforced = self.detail == Detail::Full && self.admit(&tool.parameters).is_ok();
        let parameters = if is_enforced { &tool.parameters } else { &Value::Bool(true) };
        let (written, keywords) = Values::write(parameters, style, lark, &mut self.tried);
        self.lacking.insert(tool.name.clone(), if is_enforced { keywords } else { ["schema"].into() });
        written
    }

    fn admit(&mut self, parameters: &Value) -> Refusable<()> {
        let values = self.values + schema::check(parameters)?;
        if values > MAX_VALUES {
            return Err(format!("the tools' schemas have more than {MAX_VALUES} values in all"));
        }
        self.values = values;
        Ok(())
    }
}

fn listed(keywords: BTreeSet<&str>) -> String {
    Vec::from_iter(keywords).join(", ")
}
