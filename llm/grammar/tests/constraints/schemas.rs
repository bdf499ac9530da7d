//! A JSON Schema is enforced, validated or refused.

use kvern_engine::{Error, Sampling};
use kvern_grammar::Grammar;
use kvern_text::EncodeOptions;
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

/// What comes of a model that writes `text`, all of which the grammar must allow, and ends.
fn ending(fixture: &Fixture, schema: &Value, text: &str) -> Result<(), Error> {
    let constraint = fixture.compile(&Grammar::JsonSchema(schema.clone()));
    let (mut sampler, tokenizer) =
        (fixture.sampler(&constraint, Sampling::default()), fixture.model.tokenizer());
    for token in tokenizer.encode(text, EncodeOptions { add_bos: false, parse_special: false }) {
        assert_eq!(sampler.sample(&fixture.wanting(token), &[]).unwrap(), token, "{text}");
    }
    sampler.sample(&fixture.wanting(tokenizer.eos().unwrap()), &[])?;
    Ok(sampler.validation().map_or(Ok(()), |validation| validation.run())?)
}

#[test]
fn a_finished_answer_is_validated_for_what_no_grammar_enforces() {
    let fixture = Fixture::new();
    let old_draft = "http://json-schema.org/draft-04/schema#";
    let conditional =
        json!({"properties": {"a": {}}, "if": {"required": ["a"]}, "then": {"required": ["b"]}});
    for (schema, valid, invalid) in [
        (json!({"type": "array", "uniqueItems": true}), "[1,2]", "[1,1]"),
        (json!({"items": [{}, {}], "uniqueItems": true, "x-guidance": {"lenient": true}}), "[1,2]", "[1,1]"),
        (json!({"$schema": old_draft, "propertyNames": {"maxLength": 1}}), r#"{"a":1}"#, r#"{"ab":1}"#),
        (json!({"type": "string", "pattern": "^(?!a)[a-c]*$"}), r#""ba""#, r#""ab""#),
        (json!({"type": "string", "pattern": r"^(.)\1$"}), r#""aa""#, r#""ab""#),
        (json!({"type": "string", "format": "json-pointer"}), r#""/a""#, r#""a""#),
        (json!({"oneOf": [{"type": "integer"}, {"type": "number"}]}), "1.5", "1"),
        (json!({"type": "number", "minimum": -3.4e38, "maximum": 3.4e38}), "6e23", "6e53"),
        (json!({"contains": {"minimum": 1, "exclusiveMinimum": true}}), "[2]", "[1]"),
        (json!({"contains": {"const": 1}}), "[2,1]", "[2]"),
        (
            json!({"properties": {"a": {}, "b": {}, "c": {}}, "minProperties": 1, "maxProperties": 2}),
            r#"{"a":1}"#,
            r#"{"a":1,"b":1,"c":1}"#,
        ),
        (conditional, r#"{"a":1,"b":2}"#, r#"{"a":1}"#),
    ] {
        assert!(ending(&fixture, &schema, valid).is_ok(), "{schema}");
        assert!(refusal(ending(&fixture, &schema, invalid)).contains("breaks #/"), "{schema}");
    }
}

#[test]
fn a_schema_cannot_make_validation_run_on() {
    let fixture = Fixture::new();
    let doubling = chain(60, |next| json!({"not": {"anyOf": [{"not": next}, {"not": next}]}}));
    assert!(ending(&fixture, &doubling, "{}").is_ok());
    // Each match alone is within the limit on backtracking.
    let backtracking =
        (0..200).map(|number| json!({"not": {"pattern": format!(r"^((?!c)a|a)*\1-{number}$")}}));
    let schema =
        json!({"type": "array", "contains": {"allOf": Vec::from_iter(backtracking)}, "minContains": 200});
    let texts = Vec::from_iter((0..200).map(|number| format!("{}b{number}", "a".repeat(13))));
    assert!(refusal(ending(&fixture, &schema, &json!(texts).to_string())).contains("too long"));
}

#[test]
fn the_grammar_enforces_what_it_can_of_the_rest() {
    let fixture = Fixture::new();
    let pets = ["cat", "dog"].map(|kind| json!({"type": "object", "properties": {"kind": {"const": kind}}}));
    for (schema, accepted, rejected) in [
        (json!({"type": "string", "format": "colour"}), r#""red""#, "1"),
        (json!({"type": "string", "pattern": "^(?!a)[a-c]*$"}), r#""b""#, r#""d""#),
        (json!({"oneOf": pets}), r#"{"kind":"dog"}"#, "{}"),
        (json!({"propertyNames": {"enum": ["a", "b"]}}), r#"{"b":1}"#, r#"{"c":1}"#),
        (json!({"propertyNames": {"pattern": "^x"}}), r#"{"xy":1}"#, r#"{"y":1}"#),
        (json!({"uniqueItems": true, "items": {"enum": [1, 2]}}), "[2,1]", "[1,2,1]"),
        (json!({"type": "integer", "minimum": 0, "maximum": u64::MAX}), "9000000000000000000", "-1"),
    ] {
        fixture.check(&fixture.compile(&Grammar::JsonSchema(schema)), &[accepted], &[rejected]);
    }
}

#[test]
fn an_object_has_only_its_declared_keys_unless_it_asks_for_more() {
    let fixture = Fixture::new();
    let with = |name: &str| json!({"properties": {name: {"type": "integer"}}});
    let (both, more) = (r#"{"a":1,"b":2}"#, r#"{"a":1,"b":2,"c":3}"#);
    let merged = json!({"allOf": [{"$ref": "#/$defs/a"}, with("b")], "$defs": {"a": with("a")}});
    let nested = json!({"allOf": [{"properties": {"x": with("a")}}, {"properties": {"x": with("b")}}]});
    for (schema, accepted, rejected) in [
        (with("a"), r#"{"a":1}"#, both),
        (json!({"items": {"$ref": "#/$defs/a"}, "$defs": {"a": with("a")}}), "[{}]", r#"[{"b":1}]"#),
        (json!({"properties": {"a": {}}, "required": ["b"]}), both, more),
        (json!({"properties": {"a": {}}, "patternProperties": {"^b": {}}}), both, more),
        (json!({"properties": {"a": {}}, "additionalProperties": true}), more, r#"{"a":1,"a":2}"#),
        (json!({"properties": {"a": {}}, "anyOf": [with("b"), with("d")]}), both, more),
        (merged, both, more),
        (nested, r#"{"x":{"a":1,"b":2}}"#, both),
    ] {
        fixture.check(&fixture.compile(&Grammar::JsonSchema(schema)), &[accepted], &[rejected]);
    }
}

#[test]
fn a_key_never_repeats_and_a_number_fits_its_type() {
    let fixture = Fixture::new();
    let digits = "1234567890".repeat(3);
    let accepted = [
        r#"{"a":{"a":1,"b":["a","b"]},"b":"a","ab":2,"a\"":3}"#,
        r#"{"a":[9223372036854775807,-0.12345678901234567,0.0000012345678901234567,1.5e308]}"#,
        &format!(r#"{{"{digits}":"{digits}"}}"#),
    ];
    let rejected = [
        r#"{"a":1,"a":2}"#,
        r#"{"ab":{"c":"}\""},"d":[1,2], "ab":2}"#,
        r#"{"a":9223372036854775808}"#,
        r#"{"a":0.123456789012345678}"#,
        r#"{"a":1e999}"#,
        &format!(r#"{{"a":0.{}}}"#, "0".repeat(40)),
    ];
    fixture.check(&fixture.compile(&Grammar::JsonObject), &accepted, &rejected);
    let compile = |schema| fixture.compile(&Grammar::JsonSchema(schema));
    fixture.check(&compile(json!({"type": "integer"})), &[&digits[..19]], &[&digits[..20]]);
    fixture.check(&compile(json!({"pattern": r"^\d+$"})), &[&format!("\"{digits}\"")], &[]);
    fixture.check(&fixture.compile(&crate::gbnf("root ::= [0-9]+")), &[&digits], &[]);
}

#[test]
fn a_refusal_names_its_cause_and_place() {
    let fixture = Fixture::new();
    let within =
        |schema| json!({"type": "object", "properties": {"a": {"items": schema}}, "required": ["a"]});
    for (schema, cause) in [
        (within(json!({"type": "wizard"})), "#/properties/a/items"),
        (within(json!({"pattern": "("})), "#/properties/a/items/pattern"),
        (json!({"contains": {"pattern": "("}}), "#/contains/pattern"),
        (within(json!({"multipleOf": 1e-9})), "#/properties/a/items"),
        (within(json!({"$ref": "#/$defs/absent"})), "#/properties/a/items"),
        (within(json!({"uniqueItems": "yes"})), "#/properties/a/items"),
        (within(json!({"not": {"$ref": "other.json"}})), "#/properties/a/items/not"),
        (json!({"$ref": "other.json"}), "other.json"),
        (json!({"$ref": "#"}), "no token can go on"),
        (json!({"type": "integer", "minimum": 2, "maximum": 1}), "minimum"),
        (json!({"type": "wizard"}), "wizard"),
        (json!(false), "accepts nothing"),
        (json!("object"), "must be a JSON object"),
    ] {
        let reason = refusal(fixture.compiler().compile(&Grammar::JsonSchema(schema)));
        assert!(reason.contains(cause) && !reason.contains("%json"), "{cause}: {reason}");
    }
}

#[test]
fn a_multiple_is_enforced_up_to_its_limit() {
    let fixture = Fixture::new();
    let compile = |schema| fixture.compiler().compile(&Grammar::JsonSchema(schema));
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
    let compile = |schema| fixture.compiler().compile(&Grammar::JsonSchema(schema));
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
