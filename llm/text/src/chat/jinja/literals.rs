//! Rewrites the texts that a template's source holds, be they strings or lie between its tags.

use minijinja::Value;
use minijinja::machinery::Instruction::{self, Emit, EmitRaw, LoadConst};
use minijinja::value::{Tuple, ValueKind};

/// Gives what stands in place of a text.
pub type Rewrite<'a> = &'a dyn Fn(&str) -> String;

/// What runs in place of an instruction, or nothing if it stays.
pub fn rewritten<'s>(instruction: &Instruction<'s>, rewrite: Rewrite) -> Option<Vec<Instruction<'s>>> {
    match instruction {
        EmitRaw(text) => Some(vec![LoadConst(changed(&Value::from(*text), rewrite)?), Emit]),
        LoadConst(value) => Some(vec![LoadConst(changed(value, rewrite)?)]),
        _ => None,
    }
}

/// The compiler makes one constant of a list or a map of constants.
fn changed(value: &Value, rewrite: Rewrite) -> Option<Value> {
    let mut any_changed = false;
    let mut part = |part: Value| changed(&part, rewrite).inspect(|_| any_changed = true).unwrap_or(part);
    let new = match value.kind() {
        ValueKind::String => {
            let text = value.as_str()?;
            return Some(rewrite(text)).filter(|new| new != text).map(Value::from);
        }
        ValueKind::Seq => {
            let items: Vec<Value> = value.try_iter().ok()?.map(part).collect();
            if value.is_tuple() { Tuple::from(items).into() } else { items.into() }
        }
        ValueKind::Map if !value.is_kwargs() => {
            Value::from_pairs(value.as_object()?.try_iter_pairs()?.map(|(key, item)| (part(key), part(item))))
        }
        _ => return None,
    };
    any_changed.then_some(new)
}
