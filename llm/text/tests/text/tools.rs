//! Tools and reasoning in prompts, on small templates.

use kvern_text::{CallFormat, ChatOptions, Message, Start, Tool, ToolChoice};

use crate::conversations::*;

const PLAIN: &str = "{% for m in messages %}[{{ m.role[0] }}:{{ m.content }}</s>{% endfor %}\
                     {% if add_generation_prompt %}[a:{% endif %}";

/// A template that writes each call `c` like `call`, and no text beside calls.
fn calling_template(call: &str) -> String {
    let turn = format!(
        "{{% if m.tool_calls %}}{{% for c in m.tool_calls | map(attribute='function') %}}{call}{{% endfor %}}\
         {{% else %}}{{{{ m.content }}}}{{% endif %}}"
    );
    "{{ tools | tojson if tools }}".to_owned() + &PLAIN.replace("{{ m.content }}", &turn)
}

const MISTRAL: &str = "[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments | tojson }}";
const GLM: &str = "<tool_call>{{ c.name }}{% for k, v in c.arguments | items %}<arg_key>{{ k }}</arg_key>\
                   <arg_value>{{ v if v is string else v | tojson }}</arg_value>{% endfor %}</tool_call>";

const SEED: &str = "{{ '\\n' }}<seed:tool_call>\n<function={{ c.name }}>\n{% for k, v in c.arguments | items %}\
                    <parameter={{ k }}>{{ v if v is string else v | tojson }}</parameter>\n{% endfor %}\
                    </function>\n</seed:tool_call>";

/// As Kimi's, which writes a call's id in place of its name. Some copies of it keep the ids in a queue.
const KIMI: &str = "{% set queue = namespace(ids=[]) %}{{ tools | tojson if tools }}{% for m in messages %}[{{ m.role[0] }}:\
    {% if m.role == 'tool' %}{% set id = queue.ids.pop(0) %}{{ raise_exception(id) if id != m.tool_call_id }}{% endif %}\
    {{ m.content }}{% for c in m.tool_calls %}{% set id = c.id %}{% set _ = queue.ids.append(id) %}\
    {{ '<|tool_calls_section_begin|>' if loop.first }}<|tool_call_begin|>{{ id }}<|tool_call_argument_begin|>\
    {{ c.function.arguments | tojson }}<|tool_call_end|>{{ '<|tool_calls_section_end|>' if loop.last }}{% endfor %}</s>\
    {% endfor %}{% if add_generation_prompt %}[a:{% endif %}";

const OLMO: &str = "{{ '<function_calls>' if loop.first else '\\n' }}{{ c.name }}({% for k, v in c.arguments | items %}\
                    {{ k }}={{ v | tojson }}{{ ', ' if not loop.last }}{% endfor %}){{ '</function_calls>' if loop.last }}";

/// A template that lists tools after `heading`, and writes no calls.
fn listing_template(heading: &str) -> String {
    format!("{{{{ '{heading}' ~ tools | tojson if tools }}}}{PLAIN}")
}

fn model(source: &str) -> Model {
    let [model, _] = Model::both("small", source);
    model
}

#[test]
fn a_template_gets_the_format_that_it_writes_or_else_the_generic_one() {
    let ignores_tools = calling_template(MISTRAL).replace("{{ tools | tojson if tools }}", "");
    let spaced_nemo = calling_template(
        "{{ '[TOOL_CALLS] [' if loop.first else ', ' }}{{ c | tojson }}{{ ']' if loop.last }}",
    );
    let takes_one = calling_template(GLM).replace("m.tool_calls |", "m.tool_calls[:1] |");
    for (source, formats, takes_several) in [
        (calling_template(MISTRAL), &[CallFormat::MISTRAL][..], true),
        (calling_template(GLM), &[CallFormat::GLM], true),
        (spaced_nemo, &[CallFormat::NEMO], true),
        (calling_template(SEED), &[CallFormat::SEED], true),
        (KIMI.into(), &[CallFormat::KIMI], true),
        (calling_template(OLMO), &[CallFormat::OLMO], true),
        (listing_template("List of tools: "), &[CallFormat::LFM], true),
        (listing_template("Answer with <|tool_call|>."), &[CallFormat::GRANITE], true),
        (listing_template("Tools: "), &[CallFormat::HERMES], true),
        (takes_one, &[CallFormat::GLM], false),
        (calling_template("{{ c.name }}({{ c.arguments | tojson }})"), &[CallFormat::HERMES], true),
        (ignores_tools, &[CallFormat::HERMES, CallFormat::MISTRAL], true),
        (PLAIN.into(), &[CallFormat::HERMES], true),
    ] {
        for model in Model::both(&source, &source) {
            assert_eq!(
                model.prompt(&[Message::user("Go.")], &with_tools()).format.calls,
                formats,
                "{source}"
            );
            model.check_calls_parse_back(takes_several);
            model.check_nothing_is_lost();
            model.check_earlier_turns_stay();
            model.check_an_answer_is_continued();
        }
    }
}

#[test]
fn results_follow_their_calls_and_text_leads_up_to_them() {
    let turns = [
        Message::user("Go."),
        calling("Wait.", &[("a", ""), ("b", r#""{\"n\": 1}""#), ("c", "{\"n")]),
        result(Some("b"), "B"),
        result(Some("z"), "Z"),
        result(None, "A"),
    ];
    assert_eq!(
        model(&calling_template(MISTRAL)).text(&turns, &ChatOptions::default()),
        "[u:Go.</s>[a:Wait.[TOOL_CALLS]write_file[ARGS]{}[TOOL_CALLS]write_file[ARGS]{\"n\": 1}\
         [TOOL_CALLS]write_file[ARGS]{\"invalid_json\": \"{\\\"n\"}</s>[t:A</s>[t:B</s>[t:The call gave no result.</s>\
         [u:The result of a tool call:\nZ</s>[a:"
    );
}

#[test]
fn a_choice_of_no_tool_keeps_the_prompt_and_parses_no_calls() {
    let (model, turns) = (model(PLAIN), [Message::user("Go.")]);
    let prompt = model.prompt(&turns, &ChatOptions { tool_choice: ToolChoice::None, ..with_tools() });
    assert_eq!(prompt.tokens, model.prompt(&turns, &with_tools()).tokens);
    assert_eq!(prompt.format.calls, []);
}

#[test]
fn options_that_cannot_be_met_are_refused_with_the_cause() {
    let (model, turns) = (model(PLAIN), [Message::user("Go."), calling("", &[("a", "{}")])]);
    let named = |name: &str| vec![Tool { name: name.into(), ..Tool::default() }];
    for (options, cause) in [
        (ChatOptions { tools: named("a b"), ..Default::default() }, "the tool name \"a b\""),
        (ChatOptions { tool_choice: ToolChoice::Named("g".into()), ..with_tools() }, "names \"g\""),
        (ChatOptions { tool_choice: ToolChoice::Required, ..Default::default() }, "no tools"),
        (ChatOptions { continue_last: true, ..Default::default() }, "cannot be continued"),
    ] {
        let message = model.template.prompt(&model.tokenizer, &turns, &options).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn thinking_and_effort_set_the_switches() {
    let model = model("{{ enable_thinking }},{{ reasoning_effort }},<think>");
    for (thinking, effort, expected, start) in [
        (None, None, ",,<think>", Start::Reasoning),
        (None, Some("high"), "True,high,<think>", Start::Reasoning),
        (None, Some("none"), "False,low,<think></think>", Start::AfterReasoning),
        (Some(false), Some("high"), "False,low,<think></think>", Start::AfterReasoning),
    ] {
        let options = ChatOptions { thinking, effort: effort.map(Into::into), ..Default::default() };
        assert_eq!(
            (&*model.text(&[], &options), model.prompt(&[], &options).format.start),
            (expected, start)
        );
    }
}

#[test]
fn a_continued_answer_goes_on_in_its_reasoning_or_its_content() {
    let model = model(r"[a:{{ '<think>\n</think>\n\n' if false }}");
    let options = ChatOptions { continue_last: true, ..Default::default() };
    for (reasoning, content, expected, start) in [
        ("", "", "[a:", Start::Fresh),
        ("", "b</s>", "[a:b</s>", Start::Content),
        ("a", "", "[a:<think>\na", Start::Reasoning),
        ("a", "b", "[a:<think>\na\n</think>\n\nb", Start::Content),
        ("", "<think>a", "[a:<think>\na", Start::Reasoning),
        ("", "<think>a</think>", "[a:<think>\na\n</think>\n\n", Start::AfterReasoning),
    ] {
        let mut turns = [Message::assistant(content)];
        turns[0].reasoning = reasoning.into();
        let prompt = model.prompt(&turns, &options);
        assert_eq!((&*model.text(&turns, &options), prompt.format.start), (expected, start));
        assert!(!prompt.tokens.contains(&model.tokenizer.eos().unwrap()));
    }
}

#[test]
fn a_template_says_which_formats_it_is_read_by() {
    for (source, expected) in [
        (calling_template(GLM) + "{{ '</think>' if false }}", "the GLM format; reasoning opens with <think>"),
        (calling_template("{{ c.name }}()"), "the generic format, as the template's own is unknown"),
        (PLAIN.into(), "the generic format, as the template has none"),
    ] {
        let model = model(&source);
        assert_eq!(model.template.describe_formats(&model.tokenizer), format!("tool calls use {expected}"));
    }
}
