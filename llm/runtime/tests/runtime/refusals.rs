//! The checks and limits that every front end gets.

use kvern_models::Pooling;
use kvern_runtime::{
    Chat, ChatOptions, EncodeOptions, Infill, Input, Message, Passage, Pool, Request, Runtime, Sampling, Tool,
};

use crate::{X, builder, load, small};

#[track_caller]
fn assert_refused(runtime: &Runtime, request: Request, cause: &str) {
    let refusal = runtime.prepare(request).err().expect(cause).to_string();
    assert!(refusal.contains(cause), "{refusal}");
}

#[test]
fn a_wrong_request_is_refused_before_it_reaches_the_model() {
    let mut builder = builder(&small().contents());
    builder.options.context = Some(64);
    let runtime = load(builder);
    let good = || Request::from(Input::prompt("a"));
    let sampling = |sampling| Request { sampling, ..good() };
    let tools = |tools| {
        let options = ChatOptions { tools, ..ChatOptions::default() };
        Input::from(Chat { messages: vec![Message::user("a")], options }).into()
    };
    let huge = "x".repeat(2 << 20);
    for (request, cause) in [
        (Request::default(), "the prompt is empty"),
        (Input::prompt(vec![X; 65]).into(), "65 tokens"),
        (Input::prompt(vec![9999]).into(), "the token 9999"),
        (Input::prompt(&*huge).into(), "2097152 bytes"),
        (Input::chat(vec![Message::user(&huge)]).into(), "bytes"),
        (Input::chat(Vec::new()).into(), "no messages"),
        (Input::Infill(Infill::default()).into(), "filling in the middle"),
        (Input::pool(Vec::new()).into(), "loaded to generate"),
        (Request { choices: 0, ..good() }, "no choices"),
        (Request { choices: 129, ..good() }, "129 choices"),
        (Request { choices: 128, ..Input::Prompts(vec!["a".into(); 9]).into() }, "1152 answers"),
        (Request { logprobs: Some(101), ..good() }, "101 top logprobs"),
        (Request { stop: vec!["a".into(); 257], ..good() }, "257 stop strings"),
        (Request { stop: vec!["a".repeat(1025)], ..good() }, "1025 bytes in a stop string"),
        (sampling(Sampling { typical: 2.0, ..Sampling::default() }), "typical_p is 2"),
        (
            sampling(Sampling { logit_bias: vec![(X, 1.0); 16385], ..Sampling::default() }),
            "16385 logit biases",
        ),
        (tools(vec![Tool::default(); 1001]), "1001 tools"),
        (tools(vec![Tool { name: "a".repeat(1025), ..Tool::default() }]), "a tool's name"),
    ] {
        assert_refused(&runtime, request, cause);
    }
    assert!(runtime.prepare(good()).is_ok() && runtime.tokenize(&huge, EncodeOptions::default()).is_err());
}

#[test]
fn a_wrong_passage_is_named() {
    let mut builder = builder(&small().contents());
    builder.set_pooling(Some(Pooling::Last)).unwrap();
    let (runtime, good) = (load(builder), || Passage::Tokens(vec![X]));
    let pair = Passage::Pair { query: "a".repeat(1 << 20).into(), document: "b".into() };
    for (input, cause) in [
        (Input::pool(vec![good(), Passage::Tokens(Vec::new())]), "input 2: the prompt is empty"),
        (Input::pool(vec![good(); 8193]), "8193 passages"),
        (Input::pool(vec![pair; 32]), "send fewer"),
        (Input::Pool(Pool { dimensions: Some(65), ..Pool::new(vec![good()]) }), "from 1 to 64"),
        (Input::prompt("a"), "loaded to embed"),
    ] {
        assert_refused(&runtime, input.into(), cause);
    }
}
