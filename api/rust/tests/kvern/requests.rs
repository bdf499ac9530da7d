//! Tools, grammars, logprobs, events and answers side by side, on tiny random models.

use std::thread;

use kvern::ErrorKind::Argument;
use kvern::{Event, Finish, GenerateOptions, Grammar, Message, ModelOptions, Prompt, Tool, ToolChoice};
use kvern_models::testing::TinyModel;

use crate::assert_refused;
use crate::language::{X, endless, load, tiny};

const LAMP: &str = r#"{"type": "object", "properties": {"on": {"const": true}}, "required": ["on"]}"#;

#[test]
fn a_call_and_its_result_go_back_into_the_conversation() {
    let mut model = load(&TinyModel::default().contents(), &ModelOptions::new().context(2048));
    let tools = GenerateOptions::new().tool(Tool::new("lamp", "Lights it.", LAMP).strict(true));
    let mut messages = vec![Message::user("Dark.")];
    let turn = model.chat(&messages, &tools.clone().tool_choice(ToolChoice::Named("lamp".into())));
    let turn = turn.unwrap().message().unwrap();
    let [call] = &turn.tool_calls[..] else { panic!("{turn:?}") };
    assert_eq!(
        (&*call.name, call.arguments.split_whitespace().collect::<String>()),
        ("lamp", r#"{"on":true}"#.into())
    );

    messages.extend([turn.clone(), Message::tool_result(&call.id, "It is lit.")]);
    let prompt = model.detokenize(&model.tokenize_chat(&messages, &tools).unwrap()).unwrap();
    let places = ["Lights it.", "Dark.", "true}", "It is lit."].map(|part| prompt.rfind(part).expect(part));
    assert!(places.is_sorted(), "{prompt}");
    assert_refused(model.complete("a", &tools), Argument, "only a chat can have tools");
}

#[test]
fn each_kind_of_grammar_holds() {
    let mut model = tiny();
    for (grammar, expected) in [
        (Grammar::JsonSchema(r#"{"const": 12}"#.into()), "12"),
        (Grammar::Gbnf(r#"root ::= "a" "b"{2}"#.into()), "abb"),
        (Grammar::Regex("c{3}".into()), "ccc"),
        (Grammar::Choice(vec!["rye".into()]), "rye"),
        (Grammar::JsonObject, "{"),
    ] {
        let tokens = if grammar == Grammar::JsonObject { 1 } else { 9 };
        let options = GenerateOptions::new().grammar(grammar).max_tokens(tokens);
        assert_eq!(model.complete("a", &options).unwrap().text().unwrap(), expected);
    }
}

#[test]
fn what_is_not_json_is_refused_by_name() {
    let (mut model, new) = (tiny(), GenerateOptions::new);
    for (options, expected) in [
        (new().grammar(Grammar::JsonSchema("{".into())), "the schema is not JSON"),
        (new().tool(Tool::new("f", "", "")), r#"the tool "f" is not JSON"#),
        (new().template_variables("[]"), "not an object"),
        (new().tool_choice(ToolChoice::Required), "there are no tools"),
    ] {
        assert_refused(model.chat(&[Message::user("a")], &options), Argument, expected);
    }
}

#[test]
fn the_template_gets_its_variables_and_earlier_reasoning() {
    let template = "{{ tone }} {{ reasoning_effort }} \
        {% for m in messages %}{{ m.reasoning_content }}{{ m.content }};{% endfor %}";
    let model = load(&TinyModel::default().contents(), &ModelOptions::new().chat_template(template));
    let mut turn = Message::assistant("b");
    turn.reasoning = "hm".into();
    let options = GenerateOptions::new().template_variables(r#"{"tone": "dry"}"#).reasoning_effort("high");
    let prompt = |options| {
        model.detokenize(&model.tokenize_chat(&[Message::user("a"), turn.clone()], options).unwrap()).unwrap()
    };
    assert_eq!(prompt(&options), "dry high a;hmb;");
    assert_eq!(prompt(&options.clone().continue_last_message(true)), "dry high a;b");
}

#[test]
fn events_come_in_order_and_agree_with_the_logprobs_of_a_prompt() {
    let model = tiny();
    let options = GenerateOptions::new().logit_bias(X, 100.0).stop("xx").logprobs(2);
    let mut answer = model.submit(Prompt::Tokens(&[X]), &options).unwrap();
    let events: Vec<Event> = answer.events().map(Result::unwrap).collect();
    let [first, second] = answer.logprobs() else { panic!("{events:?}") };
    let [first, second] = [first, second].map(|logprobs| Event::Logprobs(logprobs.clone()));
    assert_eq!(
        events,
        [Event::Token(X), first, Event::Token(X), second, Event::Finished(Finish::StopString)]
    );
    assert_eq!(answer.stop_string(), Some("xx"));
    assert!(answer.logprobs().iter().all(|each| each.top.len() == 2 && each.logprob <= each.top[0].1));

    let mut scored =
        model.submit(Prompt::Tokens(&[X; 3]), &options.prompt_logprobs(true).max_tokens(0)).unwrap();
    scored.text().unwrap();
    assert_eq!(scored.prompt_logprobs(), answer.logprobs());
}

#[test]
fn threads_share_a_model_and_get_what_they_would_alone() {
    let mut model = load(&TinyModel::default().contents(), &ModelOptions::new().parallel(3));
    let options = |seed| endless().seed(seed).max_tokens(20);
    let alone = [1, 2, 3, 4, 5].map(|seed| model.complete("the", &options(seed)).unwrap().text().unwrap());
    let answer = |seed| model.submit(Prompt::Text("the"), &options(seed)).unwrap().text().unwrap();
    let together = thread::scope(|scope| {
        [1, 2, 3, 4, 5].map(|seed| scope.spawn(move || answer(seed))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(together, alone);
}

#[test]
fn the_prefix_cache_is_divided_by_salt() {
    let model = tiny();
    let cached = ["ann", "ann", "bob"].map(|salt| {
        let mut answer =
            model.submit(Prompt::Tokens(&[X; 40]), &endless().max_tokens(1).cache_salt(salt)).unwrap();
        answer.text().unwrap();
        answer.cached_tokens()
    });
    assert_eq!(cached, [0, 32, 0]);
}

#[test]
fn speculative_decoding_changes_no_text() {
    let folder = tempfile::tempdir().unwrap();
    let draft = TinyModel::default().write_in(folder.path());
    let text = |options: ModelOptions| {
        let mut model = load(&TinyModel::default().contents(), &options);
        model.complete("the the the", &endless().temperature(0.0).max_tokens(24)).unwrap().text().unwrap()
    };
    let plain = text(ModelOptions::new());
    assert_eq!(
        [text(ModelOptions::new().draft_ngrams(true)), text(ModelOptions::new().draft_model(&draft))],
        [&*plain; 2]
    );
    let absent = kvern::Model::load_with(draft, &ModelOptions::new().draft_model("absent.gguf"));
    assert_refused(absent, kvern::ErrorKind::File, "absent.gguf");
}
