//! One server with many models.

use std::thread;

use super::client::Exchange;
use super::*;
use crate::call::{Folder, eventually};
use crate::hub::MockHub;
use crate::models::{endless, saying};

const IN_FOLDER: &str = "--models-dir D -t 1";

/// `a`, `b` and `c` say their names, and `x` and `y` never stop.
fn folder() -> Folder {
    let folder = Folder::empty();
    ["a", "b", "c"]
        .into_iter()
        .for_each(|name| _ = folder.write_model(&format!("D/{name}.gguf"), &saying(name)));
    ["x", "y"].into_iter().for_each(|name| _ = folder.write_model(&format!("D/{name}.gguf"), &endless()));
    folder
}

fn serve(flags: &str) -> Served {
    Served::many(folder(), &format!("{IN_FOLDER} {flags}"), &[])
}

fn question(model: &str) -> Value {
    asking(CHAT, "Hi", json!({ "model": model }))
}

#[track_caller]
fn ask(server: &Served, model: &str) -> Value {
    server.whole(CHAT, &question(model))["choices"][0]["message"]["content"].take()
}

/// A stream that has begun.
fn hold(server: &Served, model: &str) -> Exchange {
    let mut stream = server.start(CHAT, &asking(CHAT, "Hi", json!({ "model": model, "stream": true })));
    (0..2).for_each(|_| _ = stream.next_event());
    stream
}

fn with_status(server: &Served, status: &str) -> String {
    let models = server.get("/models").json(200)["data"].take();
    let chosen = models.as_array().unwrap().iter().filter(|model| model["status"]["value"] == status);
    Vec::from_iter(chosen.map(|model| model["id"].as_str().unwrap())).join(" ")
}

#[test]
fn models_load_by_name_and_the_least_recently_used_goes() {
    let server = serve("--models-max 2");
    assert_eq!((server.get("/health").status, with_status(&server, "unloaded")), (200, "a b c x y".into()));
    assert_eq!(["a", "b:latest", "A", "c"].map(|model| ask(&server, model)), ["a", "b", "a", "c"]);
    assert_eq!((with_status(&server, "loaded"), server.metric("model_loads_total")), ("a c".into(), 3.0));

    server.folder.write_model("D/new.gguf", &saying("new"));
    assert_eq!(ask(&server, "new"), "new");
    assert_eq!(server.get("/props?model=b").json(200)["is_sleeping"], true);
    assert_eq!(server.get("/v1/models/b%3Alatest").json(200)["id"], "b");
    assert_eq!(with_status(&server, "loaded"), "c new");
    server
        .post(CHAT, &asking(CHAT, "Hi", json!({})))
        .error(400, "model is required; this server has a, b, c");
}

#[test]
fn the_budget_holds_weights_and_caches() {
    let one = serve("-c 4096 --kv-pool 4096");
    ask(&one, "a");
    let bytes = one.metric("model_bytes");
    let server = serve(&format!("-c 4096 --kv-pool 4096 --models-memory {}K", 2.5 * bytes / 1024.0));
    assert_eq!(["a", "b", "c"].map(|model| ask(&server, model)), ["a", "b", "c"]);
    assert_eq!((with_status(&server, "loaded"), server.metric("model_bytes")), ("b c".into(), 2.0 * bytes));

    let larger = serve(&format!("-c 4096 --kv-pool 65536 --models-memory {}K", 2.5 * bytes / 1024.0));
    assert_eq!(["a", "b"].map(|model| ask(&larger, model)), ["a", "b"]);
    assert_eq!(with_status(&larger, "loaded"), "b");
}

#[test]
fn a_model_is_never_unloaded_under_a_request_and_whoever_waits_gets_the_first_room() {
    let server = serve("--models-max 2");
    let (mut older, newer) = (hold(&server, "x"), hold(&server, "y"));
    let waiting = server.start(CHAT, &question("a"));
    eventually(|| (with_status(&server, "loading") == "a").then_some(()));
    server.whole("/models/unload", &json!({ "model": "x" }));
    (0..50).for_each(|_| assert!(older.next_event()["error"].is_null()));
    assert_eq!(with_status(&server, "loaded"), "x y");

    drop(newer);
    assert_eq!(waiting.finish().json(200)["model"], "a");
    assert_eq!(with_status(&server, "loaded"), "a x");
    drop(older);
    eventually(|| (with_status(&server, "loaded") == "a").then_some(()));
}

#[test]
fn a_client_that_stops_waiting_frees_the_model_that_was_to_go() {
    let server = serve("--models-max 1");
    let _stream = hold(&server, "x");
    let waiting = server.start(CHAT, &question("a"));
    eventually(|| (with_status(&server, "loading") == "a").then_some(()));
    drop(waiting);
    hold(&server, "x");
    assert_eq!(server.metric("model_loads_total"), 1.0);
}

#[test]
fn with_room_for_two_every_request_for_three_is_answered() {
    let server = serve("--models-max 2");
    thread::scope(|scope| {
        for client in 0..12 {
            let (server, names) = (&server, ["a", "b", "c"].into_iter().cycle().skip(client).take(6));
            scope.spawn(move || names.for_each(|name| assert_eq!(ask(server, name), name)));
        }
    });
    assert_eq!(server.metric("models_loaded"), 2.0);
}

#[test]
fn a_failed_load_says_why_and_evicts_nothing() {
    let server = serve("--models-max 1");
    server.folder.write("D/cut.gguf", &server.folder.read("D/a.gguf")[..1000]);
    ask(&server, "a");
    server.post(CHAT, &question("cut")).error(500, "truncated");
    assert_eq!(server.get("/models/cut").json(200)["status"]["failed"], true);
    assert_eq!((ask(&server, "a"), server.metric("model_loads_total")), (json!("a"), 1.0));
    server.folder.write("D/cut.gguf", server.folder.read("D/b.gguf"));
    assert_eq!(ask(&server, "cut"), "b");
}

#[test]
fn an_idle_model_is_unloaded_and_comes_back() {
    for server in [serve("--sleep-idle-seconds 1"), Served::new(&saying("a"), "--sleep-idle-seconds 1")] {
        assert_eq!(ask(&server, "a"), "a");
        server.await_metric("models_loaded", 0);
        assert_eq!((server.get("/health").status, ask(&server, "a")), (200, json!("a")));
    }
}

#[test]
fn without_autoload_only_the_route_loads() {
    let (server, model) = (serve("--no-models-autoload"), json!({ "model": "x" }));
    server.post(CHAT, &question("x")).error(400, "is not loaded");
    assert_eq!(server.whole("/models/load", &model), json!({ "success": true }));
    let stream = hold(&server, "x");
    let slots = server.get("/slots?model=x").json(200);
    assert_eq!([&slots[0]["is_processing"], &slots[15]["is_processing"]], [true, false]);
    drop(stream);
    server.await_metric("requests_processing", 0);
    server.whole("/models/unload", &model);
    eventually(|| with_status(&server, "loaded").is_empty().then_some(()));
}

#[cfg(target_os = "linux")]
#[test]
fn models_share_one_pool_of_threads() {
    let server = Served::many(folder(), "--models-dir D -t 3", &[]);
    let mut streams = [hold(&server, "x"), hold(&server, "y")];
    (0..100).for_each(|turn| _ = streams[turn % 2].next_event());
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.process.id())).unwrap().flatten();
    let names = threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("comm")));
    assert_eq!(names.filter(|name| name.starts_with("kvern-")).count(), 2);
}

#[test]
fn no_name_reaches_a_file_or_the_hub() {
    let (hub, folder) = (MockHub::serving(&[("m-Q4_K_M.gguf", &saying("hub"))]), folder());
    let outside = folder.write_model("secret.gguf", &saying("no")).path("secret.gguf").display().to_string();
    let server = Served::many(folder, IN_FOLDER, &hub.variables());
    let before = server.folder.files();
    for name in [
        "../secret",
        "../secret.gguf",
        "secret.gguf",
        &outside,
        "D/a.gguf",
        "a.gguf",
        ".",
        "owner/name",
        "a\0",
    ] {
        let body = asking(CHAT, "Hi", json!({ "model": name }));
        for route in [CHAT, "/api/chat", "/api/show", "/models/load", "/models/unload", "/v1/embeddings"] {
            assert_eq!(server.post(route, &body).status, 404, "{name} at {route}");
        }
        assert_eq!(server.post("/api/pull", &body).status, 403);
        assert_eq!(server.send("DELETE /api/delete", &[], body.to_string().as_bytes()).finish().status, 403);
    }
    assert_eq!(server.folder.files(), before);
}

#[test]
fn a_preset_gives_each_model_its_flags_under_those_of_the_command_line() {
    let folder = folder();
    let presets = "version = 1\r\n; all\r\n[*]\r\nc = 100\r\ntemp = 0.5\r\n\r\n[b:latest]\r\nLLAMA_ARG_CTX_SIZE = 200\r\ntop-k = 1\r\n\
        jinja = true\r\nload-on-startup = true\r\n[mine]\r\nmodel = elsewhere.gguf\r\nignore-eos = false\r\n[lost]\r\nm = gone.gguf\r\n";
    folder.write("P", presets).write_model("elsewhere.gguf", &saying("own"));
    for (text, cause) in [
        ("[a]\nnonsense = 1", "P2, [a]: there is no flag nonsense"),
        ("[a]\nc = x", "--ctx-size"),
        ("[a]\ncontrol-vector = v", "lacks"),
        ("[a]\nload-on-startup = soon", "[a]: load-on-startup is \"soon\""),
        ("[*]\nload-on-startup = soon", "[*]: load-on-startup is \"soon\""),
    ] {
        let printed = folder.write("P2", text).kvern("serve --port 0 --models-preset P2");
        printed.fails_as_misuse(cause);
    }
    let server = Served::many(folder, &format!("{IN_FOLDER} --models-preset P --top-k 7"), &[]);
    let settings =
        |model| server.get(&format!("/props?model={model}")).json(200)["default_generation_settings"].take();
    let shown = ["a", "b"]
        .map(settings)
        .map(|it| format!("{} {} {}", it["n_ctx"], it["params"]["temperature"], it["params"]["top_k"]));
    assert_eq!(shown, ["100 0.5 7", "200 0.5 7"]);
    eventually(|| (with_status(&server, "loaded") == "b").then_some(()));
    assert_eq!(ask(&server, "mine"), "own");
    assert!(server.log().contains("leaving out the preset [lost]"));
}

#[test]
fn a_preset_also_holds_for_a_model_that_comes_later() {
    let folder = folder();
    folder.write("P", "; an old Mac's line ends\r[new]\rc = 200\r");
    let server = Served::many(folder, &format!("{IN_FOLDER} --models-preset P"), &[]);
    server.folder.write_model("D/new.gguf", &saying("new"));
    assert_eq!(server.get("/props?model=new").json(200)["default_generation_settings"]["n_ctx"], 200);
}

#[test]
fn every_model_can_load_on_startup_unless_its_section_or_the_limit_says_no() {
    let folder = folder();
    folder.write("P", "[*]\nload-on-startup = true\n[a]\nload-on-startup = false\n[b]\nc = 200");
    let server = Served::many(folder, &format!("{IN_FOLDER} --models-preset P --models-max 2"), &[]);
    eventually(|| (with_status(&server, "loaded") == "b c").then_some(()));
    assert!(server.log().contains("holds for 4 models, but --models-max is 2"));
}

#[test]
fn every_route_can_be_under_a_prefix() {
    let server = Served::new(&saying("a"), "--api-prefix /llm/v2/ --api-key k");
    let status = |path: &str| server.get(path).status;
    assert_eq!(
        ["/llm/v2/health", "/llm/v2/", "/llm/v2/page/main.js", "/llm/v2/models"].map(status),
        [200, 200, 200, 401]
    );
    assert_eq!(["/health", "/llm/v2health", "/llm"].map(status), [404; 3]);
    assert!(server.get("/llm/v2").headers.contains("location: /llm/v2/"));
    let body = question("any").to_string();
    assert!(
        server.send("POST /llm/v2/api/chat", &["X-Api-Key: k"], body.as_bytes()).finish().lines().len() > 1
    );
}
