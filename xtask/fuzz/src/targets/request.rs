//! Request bodies, sent over loopback to servers in this process. The field `route` chooses where one goes.

use std::net::SocketAddr;
use std::sync::{LazyLock, mpsc};
use std::thread;
use std::time::Duration;

use kvern_models::Pooling;
use kvern_models::testing::TinyModel;
use kvern_plan::Reference;
use kvern_runtime::{Builder, ChatOptions, Options, Request, Sampling};
use kvern_server::{Access, Limits, ServedModel, Server};
use serde_json::Value;
use ureq::Agent;

use super::{listed, open, speck};

const ROUTES: [&str; 12] = [
    "v1/chat/completions",
    "v1/completions",
    "v1/responses",
    "v1/messages",
    "v1/messages/count_tokens",
    "v1/embeddings",
    "v1/rerank",
    "completion",
    "infill",
    "tokenize",
    "detokenize",
    "apply-template",
];

static CLIENT: LazyLock<Agent> =
    LazyLock::new(|| Agent::config_builder().http_status_as_error(false).proxy(None).build().into());
/// Gemma's first layer sees only a window, so a long prompt is cheap.
static GENERATOR: LazyLock<SocketAddr> = LazyLock::new(|| serve("gemma2", None));
static EMBEDDER: LazyLock<SocketAddr> = LazyLock::new(|| serve("bert", Some(Pooling::Mean)));
static RANKER: LazyLock<SocketAddr> = LazyLock::new(|| serve("bert", Some(Pooling::Rank)));

pub fn run(input: &[u8]) -> bool {
    // libFuzzer's alarm would interrupt a read on its own thread.
    thread::scope(|scope| scope.spawn(|| post(input)).join().unwrap())
}

fn post(input: &[u8]) -> bool {
    let body: Value = serde_json::from_slice(input).unwrap_or_default();
    let route = ROUTES.into_iter().find(|route| body["route"] == *route).unwrap_or(ROUTES[0]);
    let server = match route {
        "v1/embeddings" => *EMBEDDER,
        "v1/rerank" => *RANKER,
        _ => *GENERATOR,
    };
    let mut response = CLIENT.post(format!("http://{server}/{route}")).send(input).unwrap();
    let reply = response.body_mut().with_config().read_to_string().unwrap();
    assert!(response.status() != 500, "{reply}");
    let is_stream = response.headers()["content-type"].as_bytes().starts_with(b"text/event-stream");
    for json in
        reply.lines().filter_map(|line| if is_stream { line.strip_prefix("data: ") } else { Some(line) })
    {
        assert!(json == "[DONE]" || serde_json::from_str::<Value>(json).is_ok(), "{reply}");
    }
    response.status().is_success()
}

pub fn seeds() -> Vec<Vec<u8>> {
    listed(include_str!("../../seeds/requests.json"))
}

fn serve(architecture: &'static str, pooling: Option<Pooling>) -> SocketAddr {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let time = Duration::from_secs(60);
        let limits = Limits { body: 1 << 20, patience: time, keep_alive: time, drain: Duration::ZERO };
        let server = Server::bind("127.0.0.1:0", Access::default(), limits).unwrap();
        sender.send(server.address()).unwrap();
        let signals = server.catch_signals().unwrap();
        server.serve(load(architecture, pooling), signals);
    });
    let address = receiver.recv().unwrap();
    while CLIENT.get(format!("http://{address}/health")).call().unwrap().status() != 200 {
        thread::sleep(Duration::from_millis(5));
    }
    address
}

fn load(architecture: &'static str, pooling: Option<Pooling>) -> ServedModel {
    let mut builder = Builder::new(open(&TinyModel { layers: 1, ..speck(architecture) }).into());
    builder.options = Options { sequences: 4, outputs: 32, chunk: 64, ..Options::default() };
    if pooling.is_some() {
        builder.set_pooling(pooling).unwrap();
    }
    let sampling = Sampling { seed: Some(1), ..Sampling::default() };
    ServedModel {
        runtime: builder.load(&Reference).unwrap(),
        name: "speck".into(),
        defaults: Request { sampling, max_tokens: Some(3), ..Request::default() },
        chat: ChatOptions::default(),
        inlines_reasoning: false,
        queue: 16,
        embeds_token_ids: true,
        image_hosts: Vec::new(),
    }
}
