//! Mutations that leave JSON valid, since most changes to its bytes get no further than the first check.

use fastrand::Rng;
use serde_json::{Value, json};

/// `input` with one value changed, or `None` if it is not JSON. Parts come from `donors`, and `edit` changes a text.
pub fn mutate_json(
    input: &[u8],
    donors: &Value,
    random: &mut Rng,
    edit: impl Fn(&mut Vec<u8>),
) -> Option<Vec<u8>> {
    let mut root: Value = serde_json::from_slice(input).ok()?;
    let donor = donors.pointer(&pick(donors, random))?.clone();
    let place = pick(&root, random);
    match (root.pointer_mut(&place)?, donor, random.u8(..4)) {
        (Value::Object(fields), _, 0) => fields.retain(|_, _| random.u8(..4) > 0),
        (Value::Object(fields), Value::Object(more), _) => fields.extend(random.choice(more)),
        (Value::Array(items), _, 0) => items.retain(|_| random.bool()),
        (Value::Array(items), _, 1) => items.extend_from_within(..),
        (Value::Array(items), donor, 2) => items.insert(random.usize(..=items.len()), donor),
        (Value::String(text), _, 0 | 1) => {
            let mut bytes = text.clone().into_bytes();
            edit(&mut bytes);
            *text = String::from_utf8_lossy(&bytes).into();
        }
        (value @ Value::Number(_), _, 0) => *value = random.i32(-2..300).into(),
        (value, donor, 2) => *value = donor,
        (value, ..) => *value = random.choice(edges().as_array()?)?.clone(),
    }
    serde_json::to_vec(&root).ok()
}

fn edges() -> Value {
    json!([
        null,
        true,
        false,
        "",
        [],
        {},
        -1,
        0,
        1,
        0.5,
        1e-45,
        3e38,
        -3e38,
        1e300,
        i32::MAX,
        u32::MAX,
        i64::MIN,
        u64::MAX
    ])
}

/// The pointer to a random value. Each branch is as likely as the next, so a long list does not crowd the rest out.
fn pick(mut value: &Value, random: &mut Rng) -> String {
    let mut pointer = String::new();
    while random.u8(..5) > 0 {
        let child = match value {
            Value::Object(fields) => random.choice(fields).map(|(key, child)| (key.clone(), child)),
            Value::Array(items) => {
                random.choice(items.iter().enumerate()).map(|(at, child)| (at.to_string(), child))
            }
            _ => None,
        };
        let Some((key, child)) = child else { break };
        pointer += &format!("/{}", key.replace('~', "~0").replace('/', "~1"));
        value = child;
    }
    pointer
}
