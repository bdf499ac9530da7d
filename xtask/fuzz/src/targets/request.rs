//! Request bodies, sent over loopback to servers in this process. The field `route` chooses where one goes.

use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use kvern_models::Pooling;
use kvern_models::testing::TinyModel;
use kvern_plan::Reference;
use kvern_runtime::{Builder, ChatOptions, Claim, Options, Request, Sampling};
use kvern_server::{Access, Card, Catalog, Hosting, Limits, Loaded, Network, Opened, Policy, Server};
use kvern_store::StoredModel;
use serde_json::Value;
use ureq::Agent;

use super::{listed, open, speck};

const ROUTES: [&str; 17] = [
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
    "api/chat",
    "api/generate",
    "api/embed",
    "api/embeddings",
    "api/show",
];

static CLIENT: LazyLock<Agent> =
    LazyLock::new(|| Agent::config_builder().http_status_as_error(false).proxy(None).build().into());
/// Gemma's first layer sees only a window, so a long prompt is cheap.
static GENERATOR: LazyLock<String> = LazyLock::new(|| serve("gemma2", None));
static EMBEDDER: LazyLock<String> = LazyLock::new(|| serve("bert", Some(Pooling::Mean)));
static RANKER: LazyLock<String> = LazyLock::new(|| serve("bert", Some(Pooling::Rank)));

pub fn run(input: &[u8]) -> bool {
    // libFuzzer's alarm would interrupt a read on its own thread.
    thread::scope(|scope| scope.spawn(|| post(input)).join().unwrap())
}

fn post(input: &[u8]) -> bool {
    let body: Value = serde_json::from_slice(input).unwrap_or_default();
    let route = ROUTES.into_iter().find(|route| body["route"] == *route).unwrap_or(ROUTES[0]);
    let server = match route {
        "v1/embeddings" | "api/embed" | "api/embeddings" => &*EMBEDDER,
        "v1/rerank" => &*RANKER,
        _ => &*GENERATOR,
    };
    let mut response = CLIENT.post(format!("{server}/{route}")).send(input).unwrap();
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

/// Returns its address.
fn serve(architecture: &'static str, pooling: Option<Pooling>) -> String {
    let time = Duration::from_secs(60);
    let limits = Limits { body: 1 << 20, patience: time, keep_alive: time, drain: Duration::ZERO };
    let network = Network { access: Access::default(), limits, prefix: String::new(), tls: None };
    let (server, catalog) =
        (Server::bind("127.0.0.1:0", network).unwrap(), Arc::new(Speck { architecture, pooling }));
    let url = server.url().to_owned();
    let hosting = Hosting { catalog, takes_any_name: true, most_loaded: 1, loads_on_demand: true, hub: None };
    let host = server.host(hosting, None).unwrap();
    let signals = host.catch_signals().unwrap();
    thread::spawn(move || host.serve(Vec::new(), signals));
    while CLIENT.get(format!("{url}/health")).call().unwrap().status() != 200 {
        thread::sleep(Duration::from_millis(5));
    }
    url
}

struct Speck {
    architecture: &'static str,
    pooling: Option<Pooling>,
}

impl Speck {
    fn builder(&self) -> Builder {
        let mut builder = Builder::new(open(&TinyModel { layers: 1, ..speck(self.architecture) }).into());
        builder.options = Options { sequences: 4, outputs: 32, chunk: 64, ..Options::default() };
        if self.pooling.is_some() {
            builder.set_pooling(self.pooling).unwrap();
        }
        builder
    }
}

impl Catalog for Speck {
    fn list(&self) -> Vec<StoredModel> {
        vec![StoredModel::at("speck".into(), "".into())]
    }

    fn describe(&self, _: &StoredModel) -> Result<Card, String> {
        let sampling = Sampling { seed: Some(1), ..Sampling::default() };
        let defaults = Request { sampling, max_tokens: Some(3), ..Request::default() };
        Ok(Card { description: self.builder().describe(), defaults })
    }

    fn open(&self, model: &StoredModel) -> Result<Opened, String> {
        let (builder, card) = (self.builder(), self.describe(model)?);
        let policy = Policy {
            name: model.name.clone(),
            defaults: card.defaults.clone(),
            chat: ChatOptions::default(),
            inlines_reasoning: false,
            queue: 16,
            embeds_token_ids: true,
            image_hosts: Vec::new(),
        };
        let load = Box::new(|| Ok(Loaded::Text(builder.load(&Reference).unwrap(), Box::new(policy))));
        Ok(Opened {
            claim: Claim { device: "cpu".into(), bytes: 0, budget: 0 },
            keep_alive: None,
            card,
            load,
        })
    }
}
