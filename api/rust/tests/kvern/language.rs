//! Loading, tokenizing and streaming, on tiny random models.

use kvern::ErrorKind::{Argument, ContextExceeded, File, NotFinite};
use kvern::{DType, Finish, GenerateOptions, Message, Model, ModelOptions, Weights};
use kvern_models::testing::{Contents, TinyModel};

use crate::assert_refused;

/// The token of `x`, after the three control tokens.
pub const X: u32 = 3 + b'x' as u32;
const END: u32 = 2;

pub fn load(contents: &Contents, options: &ModelOptions) -> Model {
    let file = tempfile::NamedTempFile::new().unwrap();
    contents.write(file.path());
    Model::load_with(file.path(), options).unwrap()
}

pub fn tiny() -> Model {
    load(&TinyModel::default().contents(), &ModelOptions::new().context(64))
}

pub fn endless() -> GenerateOptions {
    (0..=END).fold(GenerateOptions::new(), |options, token| options.logit_bias(token, f32::NEG_INFINITY))
}

fn complete(model: &mut Model, options: GenerateOptions) -> String {
    model.complete("the", &options).unwrap().text().unwrap()
}

#[test]
fn only_a_prompt_can_spell_a_control_token() {
    let (model, text) = (tiny(), "x<|im_end|>");
    assert_eq!(model.tokenize_prompt(text), [X, END]);
    assert!(!model.tokenize(text).contains(&END));
    for tokens in [model.tokenize(text), model.tokenize_prompt(text)] {
        assert_eq!(model.detokenize(&tokens).unwrap(), text);
    }
    let chat = model.tokenize_chat(&[Message::user(text)], &GenerateOptions::new()).unwrap();
    assert_eq!(chat.iter().filter(|&&token| token == END).count(), 1);
    assert_refused(model.detokenize(&[model.vocabulary() as u32]), Argument, "outside the vocabulary");
}

#[test]
fn a_chat_continues_its_template_whatever_came_before() {
    let (mut model, options) = (tiny(), endless().seed(7).max_tokens(12));
    let expected = model.complete("<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n", &options);
    let expected = expected.unwrap().text().unwrap();
    model.complete("something else, cancelled", &options).unwrap().next().unwrap().unwrap();

    let mut answer = model.chat(&[Message::user("hi")], &options).unwrap();
    let pieces: Vec<String> = answer.by_ref().map(Result::unwrap).collect();
    assert_eq!((pieces.len(), pieces.concat(), answer.cached_tokens()), (12, expected, 0));
    let again = model.chat(&[Message::user("hi")], &options).unwrap();
    assert_eq!(again.cached_tokens(), again.prompt_tokens() - 1);
}

#[test]
fn an_answer_says_why_it_ended() {
    let (mut model, only_x) = (tiny(), GenerateOptions::new().logit_bias(X, 100.0));
    for (options, text, generated, finish) in [
        (only_x.clone().max_tokens(3), "xxx".into(), 3, Finish::TokenLimit),
        (only_x.clone().stop("xx"), String::new(), 2, Finish::StopString),
        (only_x.clone().logit_bias(END, 200.0), String::new(), 1, Finish::EndToken),
        (only_x, "x".repeat(63), 63, Finish::ContextFull),
    ] {
        let mut answer = model.generate(&[X], &options).unwrap();
        assert_eq!(answer.finish(), None);
        assert_eq!((answer.text().unwrap(), answer.generated_tokens()), (text, generated));
        assert_eq!(answer.finish(), Some(finish));
    }
}

#[test]
fn each_sampling_option_takes_effect() {
    let (mut model, base) = (tiny(), || endless().max_tokens(40).seed(1));
    let (random, greedy) = (complete(&mut model, base()), complete(&mut model, base().temperature(0.0)));
    assert!(random != greedy && random != complete(&mut model, base().seed(2)));
    for narrow in [base().top_k(1), base().top_p(0.0), base().min_p(1.0)] {
        assert_eq!(complete(&mut model, narrow), greedy);
    }
    let wide = || base().top_k(0).min_p(0.0).temperature(2.0);
    let plain = complete(&mut model, wide());
    for other in [wide().typical_p(0.1), wide().xtc_probability(1.0).xtc_threshold(0.001)] {
        assert_ne!(complete(&mut model, other), plain);
    }
    let keen = || base().temperature(0.0).logit_bias(X, 100.0);
    let xs =
        [keen(), keen().repeat_penalty(1e3), keen().presence_penalty(1e3), keen().frequency_penalty(1e3)];
    assert_eq!(xs.map(|options| complete(&mut model, options).matches('x').count()), [40, 1, 1, 1]);
    let dry = || keen().dry_multiplier(1e3).max_tokens(8);
    let first_runs = [
        keen().presence_penalty(1e3).repeat_last_n(0).max_tokens(8),
        dry(),
        dry().dry_allowed_length(4),
        dry().dry_multiplier(1.0).dry_base(1e3),
        dry().dry_penalty_last_n(0),
        dry().dry_sequence_breakers(["x"]),
    ];
    let first_run = |text: String| text.len() - text.trim_start_matches('x').len();
    assert_eq!(first_runs.map(|options| first_run(complete(&mut model, options))), [8, 3, 5, 4, 8, 8]);

    let mut contents = TinyModel::default().contents();
    contents.metadata.insert("general.sampling.temp", 0.0_f32);
    assert_eq!(complete(&mut load(&contents, &ModelOptions::new()), base()), greedy);
}

#[test]
fn wrong_requests_are_refused() {
    let (mut model, new) = (tiny(), GenerateOptions::new);
    for (options, expected) in [
        (new().temperature(-1.0), "temperature is -1"),
        (new().top_p(1.5), "top_p is 1.5"),
        (new().min_p(f32::NAN), "min_p is NaN"),
        (new().repeat_penalty(0.0), "repeat_penalty is 0"),
        (new().presence_penalty(f32::INFINITY), "presence_penalty is inf"),
        (new().frequency_penalty(f32::NAN), "frequency_penalty is NaN"),
        (new().logit_bias(X, f32::NAN), "is NaN"),
        (new().logit_bias(9999, 1.0), "the token 9999"),
    ] {
        assert_refused(model.complete("a", &options), Argument, expected);
    }
    assert_refused(model.generate(&[], &new()), Argument, "the prompt is empty");
    assert_refused(model.generate(&[X; 65], &new()), ContextExceeded, "65 tokens");
    assert_refused(model.chat(&[], &new()), Argument, "no messages");
    assert_refused(Model::load("absent.gguf"), File, "absent.gguf");
    assert_refused(
        Model::load_with("nobody/nothing", &ModelOptions::new().offline(true)),
        File,
        "only the cache",
    );
}

#[test]
fn a_model_without_a_template_chats_only_when_given_one() {
    let contents = TinyModel { chat_template: false, ..TinyModel::default() }.contents();
    let (messages, options) = ([Message::user("a")], GenerateOptions::new().thinking(false));
    assert_refused(load(&contents, &ModelOptions::new()).chat(&messages, &options), File, "no chat template");

    let model = load(
        &contents,
        &ModelOptions::new().chat_template("{{ messages[0].content }} {{ enable_thinking }}"),
    );
    assert_eq!(model.tokenize_chat(&messages, &options).unwrap(), model.tokenize("a False"));
}

#[test]
fn an_error_ends_the_answer() {
    let damaged = TinyModel { nan_in: Some("blk.1.ffn_down.weight"), ..TinyModel::default() };
    let mut model = load(&damaged.contents(), &ModelOptions::new());
    let mut answer = model.complete("a", &endless()).unwrap();
    assert_eq!(answer.next().unwrap().unwrap_err().kind(), NotFinite);
    assert!(answer.next().is_none());
    assert_eq!(answer.text().unwrap_err().kind(), NotFinite);
}

#[test]
fn a_model_saved_as_weights_keeps_its_keys() {
    let folder = tempfile::tempdir().unwrap();
    let path = TinyModel::default().write_in(folder.path());
    let mut weights = Weights::load(&path).unwrap();
    weights.convert("output.weight", DType::F16).unwrap();
    weights.save(&path).unwrap();
    assert_eq!(Model::load(path).unwrap().tokenize("x"), [X]);
}

/// A model whose template opens reasoning.
fn thinker() -> Model {
    let template = "{{ messages[-1].content }}<think>";
    load(&TinyModel::default().contents(), &ModelOptions::new().context(64).chat_template(template))
}

#[test]
fn reasoning_is_kept_apart_and_has_a_budget() {
    let (mut model, hi) = (thinker(), [Message::user("hi")]);
    let only_x = GenerateOptions::new().logit_bias(X, 100.0).max_tokens(20).stop("xxx");
    let mut answer = model.chat(&hi, &only_x).unwrap();
    assert_eq!((&*answer.text().unwrap(), answer.reasoning()), ("", &*"x".repeat(20)));

    let mut answer = model.chat(&hi, &only_x.reasoning_budget(5)).unwrap();
    assert_eq!((&*answer.text().unwrap(), answer.reasoning()), ("", "xxxxx"));
    assert_eq!(answer.finish(), Some(Finish::StopString));
}

#[test]
fn a_text_that_is_far_too_long_is_not_tokenized() {
    let (mut model, text, options) = (tiny(), "x".repeat(2 << 20), GenerateOptions::new());
    let messages = [Message::user(&text)];
    assert_refused(model.complete(&text, &options), ContextExceeded, "bytes");
    assert_refused(model.chat(&messages, &options), ContextExceeded, "bytes");
    assert_refused(model.tokenize_chat(&messages, &options), ContextExceeded, "bytes");
    assert_refused(model.try_tokenize(&text), ContextExceeded, "bytes");
    assert_refused(model.try_tokenize_prompt(&text), ContextExceeded, "bytes");
    assert_eq!(model.try_tokenize_prompt("x<|im_end|>").unwrap(), [X, END]);
    assert_eq!(model.try_tokenize("x<|im_end|>").unwrap(), model.tokenize("x<|im_end|>"));
}
