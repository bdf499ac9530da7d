//! Templates that are broken, or would take all the time, memory or stack that there is.

use kvern_text::{ChatOptions, ChatTemplate};
use serde_json::json;

use crate::chat::{conversation, render};
use crate::fixtures::*;

const TOO_MUCH: &str = "too much time or memory";
const LONG_TEXTS: &str = "{% set s = 'a' * 1000000 %}{% set t = 'a' * 1000000 %}";
const NAMESPACE: &str = "{% set n = namespace(a=[1], s='ab') %}";

fn often(body: &str) -> String {
    format!("{{% for i in range(99999) %}}{body}{{% endfor %}}")
}

#[track_caller]
fn assert_refused(source: &str, cause: &str) {
    let message = render(source).map(|prompt| prompt.len()).expect_err(source);
    assert!(message.contains(cause) && !message.contains('\n'), "{source:.200}: {message:.200}");
    assert!(message.len() < 2000);
}

#[test]
fn broken_and_runaway_templates_fail_with_the_cause() {
    for (source, cause) in [
        ("\n{% if %}", "line 2: syntax error"),
        ("{{ nothing.at.all }}", "undefined"),
        ("{{ 1 }}\n{{ 1 + nothing }}\n{{ 1 }}", "line 2: invalid operation"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", TOO_MUCH),
        ("{% for a in range(70) %}{{ 'x' * 1000000 }}{% endfor %}", TOO_MUCH),
        ("{{ 'x' * 2000000 }}", "wrote more than"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "recursion"),
        ("{% include 'chat template' %}", "not found"),
        ("{{ raise_exception('no' * 1000000) }}", "refuses this conversation: nono"),
        ("{{ strftime_now('%255Y' * 100) }}", "longer than 256 bytes"),
        ("{{ '{}'.format(*[1]) }}", "*arguments"),
    ] {
        assert_refused(source, cause);
    }
}

#[test]
fn a_value_cannot_grow_without_end() {
    for grown in ["n.s = n.s ~ n.s", "n.s = n.s + n.s", "n.a = n.a + n.a", "n.a = [n.a, n.a]"] {
        assert_refused(&[NAMESPACE, &often(&format!("{{% set {grown} %}}"))].concat(), TOO_MUCH);
    }
    assert_refused(&[NAMESPACE, &often("{% set n.a = [n.a] %}")].concat(), "nests more than 256 deep");
    assert_refused(&"{% set a = [a] %}".repeat(300), "nests more than 256 deep");
    assert_refused(&"{% set a = {1: a, 2: a} %}".repeat(60), TOO_MUCH);
}

#[test]
fn a_namespace_cannot_hold_itself() {
    assert_eq!(render("{% set n = namespace(a=1) %}{% set n.a = n %}{{ n }}").unwrap(), "{'a': {'a': 1}}");
}

#[test]
fn one_operation_cannot_take_more_than_is_left() {
    for expression in [
        "'x' * 99999999999",
        "([1] * 99999999) | tojson",
        "([s] * 9999) ~ ''",
        "([s] * 9999) | upper",
        "([s] * 9999) in 'a'",
        "''.join([s] * 9999)",
        "range(9999) | join(s)",
        "range(9999) | tojson(separators=(s, ''))",
        "('\n' * 9999) | indent(999999999)",
        "s | replace('a', t)",
        "s.replace('a', t)",
        "s.strip(t)",
        "(s * 9).split('')",
        "'%9999999999s' | format('a')",
        "'{:9999999999}'.format('a')",
        "('{0}' * 9999).format(s)",
        "['%9999999999s'] | map('format', 'a') | list",
        "range(99999) | select('in', range(99999) | list) | list",
        "[1] | batch(9999999999, 0)",
    ] {
        assert_refused(&format!("{LONG_TEXTS}{{% set result = {expression} %}}"), TOO_MUCH);
    }
}

#[test]
fn reading_a_long_text_is_paid_for_each_time() {
    for expression in ["s == t", "s == (t or 'a')", "s[999999]", "{}[s]", "s is startingwith(t)"] {
        let source =
            format!("{LONG_TEXTS}{{% for i in range(9999) %}}{{% set a = {expression} %}}{{% endfor %}}");
        assert_refused(&source, TOO_MUCH);
    }
}

#[test]
fn a_source_compiles_up_to_its_limits() {
    let chain = |len| format!("{{{{ {}true }}}}", "not ".repeat(len));
    let branches = |count, last: &str| {
        format!("{{% if a %}}{}{{% else %}}{last}{{% endif %}}", "{% elif a %}".repeat(count))
    };
    assert_eq!(render(&branches(200, &chain(499))).unwrap(), "False");
    assert_refused(&chain(500), "more than 500 names, operators and brackets");
    assert_refused(&branches(201, ""), "more than 200 elif");
    assert_refused(&format!("{{{{ a{} }}}}", "|e".repeat(50_000)), "more than 500");
    assert_refused(&"{% if a %}".repeat(9000), "recursion");
    assert_refused(&format!("{{{{ {} }}}}", "a".repeat(257)), "longer than 256 bytes");
    assert_eq!(render(&"a".repeat(256 << 10)).unwrap().len(), 256 << 10);
    assert_refused(&"a".repeat((256 << 10) + 1), "longer than 262144 bytes");
}

#[test]
fn the_bounds_grow_with_the_input_up_to_a_limit() {
    let render = |source, len| {
        let variables = json!({ "text": "a".repeat(len) });
        ChatTemplate::new(source).unwrap().render(variables.as_object().unwrap()).map(|prompt| prompt.len())
    };
    assert_eq!(render("{{ text.split('b')[0].strip('\n') | trim }}", 8 << 20).unwrap(), 8 << 20);
    assert!(render("{{ text * 7 }}", 10 << 20).unwrap_err().to_string().contains("the 67108864 bytes"));

    let source = "{% set n = namespace(text='') %}{% for m in messages %}\
                  {% for other in messages %}{% if other.role == 'tool' %}?{% endif %}{% endfor %}\
                  {% set n.text = n.text + m.content %}{% endfor %}{{ n.text }}";
    let tokenizer = build(&byte_level("gpt-2", &[]));
    let options = ChatOptions { add_generation_prompt: false, ..ChatOptions::default() };
    let ids =
        ChatTemplate::new(source).unwrap().encode(&tokenizer, &conversation(&"ua".repeat(300)), &options);
    assert!(tokenizer.decode(&ids.unwrap(), SHOWN).ends_with("#598#599"));
}

#[test]
fn a_huge_conversation_buys_a_template_no_more_than_a_second_and_a_gibibyte() {
    let (tokenizer, messages) = (build(&byte_level("gpt-2", &[])), conversation(&"ua".repeat(2000)));
    // Each turn of the loop makes 64 MB, and frees it.
    let making = |turns| {
        let source =
            format!("{{% for i in range({turns}) %}}{{% set s = 'a' * 64000000 %}}{{% endfor %}}done");
        let options = ChatOptions { add_generation_prompt: false, ..ChatOptions::default() };
        ChatTemplate::new(&source).unwrap().encode(&tokenizer, &messages, &options)
    };
    assert!(making(2).is_ok() && making(13).unwrap_err().to_string().contains(TOO_MUCH));
}
