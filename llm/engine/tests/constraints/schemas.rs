//! A JSON Schema is enforced or refused.

use kvern_engine::Grammar;
use serde_json::{Map, Value, json};

use crate::{Fixture, refusal};

fn random_values(grammar: &Grammar) -> Vec<Value> {
    let fixture = Fixture::new();
    let constraint = fixture.compile(grammar);
    let texts = (0..30).map(|seed| fixture.text(&fixture.random_tokens(&constraint, seed)));
    texts.map(|text| serde_json::from_str(&text).expect(&text)).collect()
}

#[test]
fn random_answers_fit() {
    assert!(random_values(&Grammar::JsonObject).iter().all(Value::is_object));
    let schema = json!({
        "type": "object",
        "properties": {"zip": {"type": "string", "pattern": r"^\d{5}$"}, "share": {"$ref": "#/$defs/share"}},
        "required": ["zip", "share"],
        "$defs": {"share": {"type": "number", "minimum": 0, "maximum": 0.5}},
    });
    for value in random_values(&Grammar::JsonSchema(schema)) {
        let zip = value["zip"].as_str().unwrap();
        assert!(zip.len() == 5 && zip.bytes().all(|byte| byte.is_ascii_digit()), "{value}");
        assert!((0.0..=0.5).contains(&value["share"].as_f64().unwrap()), "{value}");
    }
}

#[test]
fn a_bound_alone_is_enforced() {
    let fixture = Fixture::new();
    let constraint = fixture.compile(&Grammar::JsonSchema(json!({"maximum": 0.5})));
    fixture.check(&constraint, &["0.5", "-3", "0.49", "\"text\""], &["0.51", "1", "5e1"]);
}

#[test]
fn white_space_is_bounded() {
    let fixture = Fixture::new();
    let pretty = serde_json::to_string_pretty(&json!({"a": [1, {"b": null}], "é": "\u{1}"})).unwrap();
    let looping = format!("{{\n{}}}", " ".repeat(41));
    let accepted = [&pretty, r#"{"a":1, "b": "\u00e9"}"#];
    fixture.check(
        &fixture.compile(&Grammar::JsonObject),
        &accepted,
        &[&looping, "{\n\n\n}", " {}", "{} ", "[]"],
    );
}

#[test]
fn what_cannot_be_enforced_is_named() {
    let fixture = Fixture::new();
    let old_draft = "http://json-schema.org/draft-04/schema#";
    for (schema, cause) in [
        (json!({"type": "array", "uniqueItems": true}), "uniqueItems"),
        (json!({"uniqueItems": true, "x-guidance": {"lenient": true}}), "uniqueItems"),
        (json!({"$schema": old_draft, "propertyNames": {"maxLength": 1}}), "propertyNames"),
        (json!({"type": "string", "pattern": "^(?!a).*$"}), "look-around"),
        (json!({"type": "string", "format": "colour"}), "colour"),
        (json!({"oneOf": [{"type": "integer"}, {"type": "number"}]}), "use anyOf"),
        (json!({"$ref": "other.json"}), "other.json"),
        (json!({"$ref": "#"}), "no token can go on"),
        (json!({"type": "integer", "minimum": 2, "maximum": 1}), "minimum"),
        (json!({"type": "wizard"}), "wizard"),
        (json!(false), "accepts nothing"),
        (json!("object"), "must be a JSON object"),
    ] {
        let reason = refusal(fixture.constraints().compile(&Grammar::JsonSchema(schema)));
        assert!(reason.contains(cause) && !reason.contains("%json"), "{cause}: {reason}");
    }
}

#[test]
fn a_multiple_is_enforced_up_to_its_limit() {
    let fixture = Fixture::new();
    let compile = |schema| fixture.constraints().compile(&Grammar::JsonSchema(schema));
    let of = |multiple: f64| json!({"type": "number", "multipleOf": multiple});
    fixture.check(&compile(of(65521.0)).unwrap(), &["131042"], &["131043"]);
    fixture.check(&compile(json!({"allOf": [of(0.25), of(0.1)]})).unwrap(), &["1.5"], &["1.25", "1.1"]);
    let pair = json!({"type": "array", "prefixItems": [of(251.0), of(263.0)]});
    fixture.check(&compile(pair).unwrap(), &["[502,526]"], &["[526,502]"]);
    for schema in [of(4294965.0), of(4294967295.0), of(1e-9), json!({"allOf": [of(251.0), of(263.0)]})] {
        assert!(refusal(compile(schema)).contains("multipleOf may be at most"));
    }
}

/// A schema whose `length` definitions each `link` to the next.
pub fn chain(length: usize, link: fn(Value) -> Value) -> Value {
    let reference = |at| json!({"$ref": format!("#/$defs/{at}")});
    let mut definitions: Map<_, _> =
        (0..length).map(|at| (at.to_string(), link(reference(at + 1)))).collect();
    definitions.insert(length.to_string(), json!({"type": "object"}));
    json!({"$ref": "#/$defs/0", "$defs": definitions})
}

#[test]
fn large_schemas_work_up_to_the_limits() {
    let fixture = Fixture::new();
    let compile = |schema| fixture.constraints().compile(&Grammar::JsonSchema(schema));
    let nested = |depth| (0..depth).fold(json!({}), |items, _| json!({"type": "array", "items": items}));
    fixture.check(&compile(nested(120)).unwrap(), &["[[[]]]"], &["[[1]]"]);
    assert!(refusal(compile(nested(121))).contains("120 deep"));
    assert!(refusal(compile(json!({"description": " ".repeat(2 << 20)}))).contains("1048576 bytes"));
    let requiring =
        |keys: std::ops::Range<u32>| json!({"required": Vec::from_iter(keys.map(|key| key.to_string()))});
    for schema in [requiring(0..2001), json!({"allOf": [requiring(0..1000), requiring(1000..2001)]})] {
        assert!(refusal(compile(schema)).contains("requires more than 2000"));
    }

    let listing = |items| json!({"type": "array", "items": items});
    fixture.check(&compile(chain(1999, listing)).unwrap(), &["[[[]]]"], &["[[1]]"]);
    assert!(refusal(compile(chain(2000, listing))).contains("2000 entries"));
    let doubling = |mut next: Value| {
        next["type"] = "object".into();
        json!({"type": "object", "properties": {"a": next, "b": next}})
    };
    assert!(refusal(compile(chain(60, doubling))).contains("$refs written out"));
}
