//! Checks a finished answer against a JSON Schema, for what its grammar could not enforce.

use std::cell::Cell;
use std::time::{Duration, Instant};

use jsonschema::paths::Location;
use jsonschema::{Draft, Keyword, PatternOptions, ValidationError};
use serde_json::{Value, json};

use crate::Refusable;
use crate::stack::{DEEP_STACK, on_deep_stack};
use crate::subschemas::{self, at, located, referent};

/// How long one answer may take to validate. Patterns that backtrack could take minutes.
const PATIENCE: Duration = Duration::from_millis(500);
const MAX_BACKTRACKS: usize = 100_000;

/// The keyword that is checked ahead of each `$ref` and `pattern`.
const BUDGET_KEYWORD: &str = "x-kvern-budget";

thread_local! {
    static BUDGET: Cell<Option<Budget>> = const { Cell::new(None) };
}

/// What the validation on this thread may use. It is `None` once that is spent.
#[derive(Clone, Copy)]
struct Budget {
    deadline: Instant,
    stack_start: usize,
}

/// It is `None` only while it is dropped.
pub(crate) struct Validator(Option<jsonschema::Validator>);

impl Validator {
    pub fn new(schema: &Value) -> Refusable<Self> {
        // The newest draft writes a tuple with `prefixItems`, and refuses the older way.
        let has_old_tuple =
            subschemas::all(schema).iter().any(|pointer| at(schema, pointer)["items"].is_array());
        let validator = jsonschema::options()
            .with_draft(if has_old_tuple { Draft::Draft201909 } else { Draft::Draft202012 })
            .offline()
            .should_validate_formats(true)
            .with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS))
            .with_keyword(BUDGET_KEYWORD, |_, _, _| Ok(Box::new(WithinBudget)))
            .build(&with_budget(schema)?)
            .map_err(|error| located(&original_path(error.instance_path()), brief(&error)))?;
        Ok(Self(Some(validator)))
    }

    /// Says how `json` breaks the schema, if it does.
    pub fn check(&self, json: &[u8]) -> Refusable<()> {
        let value: Value = serde_json::from_slice(json)
            .map_err(|error| format!("the answer cannot be validated: {error}"))?;
        on_deep_stack(|| {
            BUDGET.set(Some(Budget { deadline: Instant::now() + PATIENCE, stack_start: stack_position() }));
            let error = self.0.as_ref().and_then(|validator| validator.validate(&value).err());
            match (BUDGET.get(), error) {
                (None, _) => Err("validating the answer against its schema takes too long".into()),
                (_, Some(error)) => Err(format!(
                    "the answer breaks #{} in its schema: {}",
                    original_path(error.schema_path()),
                    brief(&error)
                )),
                (_, None) => Ok(()),
            }
        })?
    }
}

impl Drop for Validator {
    fn drop(&mut self) {
        // This recurses along each chain of `$ref`.
        let validator = self.0.take();
        _ = on_deep_stack(move || drop(validator));
    }
}

fn brief(error: &ValidationError) -> String {
    format!("{:.300}", error.to_string().replace('\n', " "))
}

/// A path without the `allOf` that [`with_budget`] puts around a pattern.
fn original_path(path: &Location) -> String {
    let path = path.to_string();
    let wrapped = path.strip_suffix("/pattern").and_then(|rest| rest.rsplit_once("/allOf/"));
    match wrapped.filter(|(_, index)| !index.contains('/')) {
        Some((schema, _)) => format!("{schema}/pattern"),
        None => path,
    }
}

/// A copy of `original` that checks the budget before anything that can take long.
fn with_budget(original: &Value) -> Refusable<Value> {
    let mut schema = original.clone();
    for pointer in subschemas::all(original) {
        let subschema = at(original, &pointer);
        let is_dynamic = subschema.get("$dynamicRef").or(subschema.get("$recursiveRef")).is_some();
        if is_dynamic || subschema.get("$ref").is_some() && referent(original, subschema).is_none() {
            let reference = subschema["$ref"].as_str().unwrap_or("a dynamic reference");
            return Err(located(&pointer, format!("{reference:.100} is not a JSON Pointer into the schema")));
        }
        let Some(Value::Object(keywords)) = schema.pointer_mut(&pointer) else { continue };
        keywords.retain(|keyword, _| !["$id", "$schema", "id"].contains(&&**keyword));
        // Draft 4 makes a bound exclusive with a switch.
        for (switch, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if subschema[switch].is_boolean() {
                keywords.shift_remove(switch);
                let bound = subschema.get(bound).filter(|_| subschema[switch] == true);
                keywords.extend(bound.map(|bound| (switch.into(), bound.clone())));
            }
        }
        for keyword in ["$ref", "pattern"] {
            if let Some(value) = keywords.shift_remove(keyword)
                && let Value::Array(all) = keywords.entry("allOf").or_insert(json!([]))
            {
                all.extend([json!({ BUDGET_KEYWORD: true }), json!({ keyword: value })]);
            }
        }
    }
    Ok(schema)
}

struct WithinBudget;

impl<'i> Keyword<'i> for WithinBudget {
    fn is_valid(&self, _: &'i Value) -> bool {
        let is_left = |budget: &Budget| {
            Instant::now() < budget.deadline && stack_position().abs_diff(budget.stack_start) < DEEP_STACK / 4
        };
        BUDGET.set(BUDGET.get().filter(is_left));
        BUDGET.get().is_some()
    }

    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        if self.is_valid(instance) { Ok(()) } else { Err(ValidationError::custom("the budget is spent")) }
    }
}

fn stack_position() -> usize {
    std::ptr::from_ref(&std::hint::black_box(0_u8)).addr()
}
