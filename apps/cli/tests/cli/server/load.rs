//! Several clients at once, clients that leave, and the server's own end.

use serde_json::{Value, json};

use super::*;
use crate::models::{OPENING_LEN, endless, forgetful, random};

const USED_PAGES: &str = r#"kv_pages{state="used"}"#;

#[test]
fn requests_that_do_not_fit_together_all_finish_as_they_would_alone() {
    let server = Served::new(&random(), "-c 256 --kv-pool 384");
    let bodies = [0, 1, 2, 3].map(|seed| {
        let prompt = format!("{seed}").repeat(70);
        let sampling = if seed % 2 == 0 { 0.0 } else { 0.9 };
        json!({ "prompt": [prompt, prompt], "ignore_eos": true, "logprobs": 2, "seed": seed, "temperature": sampling })
    });
    let choices = |mut reply: Value| reply["choices"].take();
    let together = bodies
        .each_ref()
        .map(|body| server.start(COMPLETIONS, body))
        .map(|each| choices(each.finish().json(200)));
    assert!(server.metric("preemptions_total") > 0.0);

    for (mut body, together) in bodies.into_iter().zip(together) {
        body["prompt"] = body["prompt"][0].take();
        for cached in [0, 64] {
            body["cache_prompt"] = (cached > 0).into();
            let alone = server.whole(COMPLETIONS, &body);
            assert_eq!(
                [&alone["usage"]["prompt_tokens_details"]["cached_tokens"], &alone["usage"]["total_tokens"]],
                [cached, 256]
            );
            assert_eq!(alone["choices"][0], together[0]);
            assert_eq!(alone["choices"][0]["logprobs"], together[1]["logprobs"]);
        }
    }
    server.await_metric(USED_PAGES, 0);
}

#[test]
fn a_sliding_or_recurrent_model_reads_again_only_the_last_answer_and_a_page() {
    for model in forgetful() {
        let (server, cold) = (Served::new(&model, "-cram 0"), Served::new(&model, ""));
        let (mut messages, mut settled) = (Vec::new(), 0);
        for turn in 1..4 {
            messages.push(json!({ "role": "user", "content": turn.to_string().repeat(75) }));
            let mut body = json!({ "messages": messages, "max_tokens": 40, "ignore_eos": true, "logprobs": true, "seed": 1 });
            let reply = server.whole(CHAT, &body);
            let count = |pointer| reply.pointer(pointer).unwrap().as_u64().unwrap() as usize;
            assert!(
                count("/usage/prompt_tokens_details/cached_tokens") + 31 >= settled,
                "{}",
                reply["usage"]
            );
            settled = count("/usage/prompt_tokens") - OPENING_LEN;

            body["cache_prompt"] = false.into();
            assert_eq!(reply["choices"], cold.whole(CHAT, &body)["choices"]);
            messages.push(reply["choices"][0]["message"].clone());
        }
        assert!(server.metric("state_bytes") > 0.0);
    }
}

#[test]
fn a_client_that_leaves_stops_its_work_and_no_other() {
    let server = Served::new(&endless(), "-np 2");
    let start = |stream| server.start(NATIVE, &json!({ "prompt": "\n", "stream": stream }));
    let mut stays = start(true);
    for stream in [true, false] {
        let running = start(stream);
        server.await_metric("requests_processing", 2);
        let queued = start(stream);
        server.await_metric("requests_deferred", 1);
        drop(queued);
        server.await_metric("requests_deferred", 0);
        drop(running);
        server.await_metric("requests_processing", 1);
    }
    assert_eq!(stays.next_event()["content"], "a");
    drop(stays);
    server.await_metric(USED_PAGES, 0);
    assert!(!server.log().contains("answer:"), "{}", server.log());
}

#[test]
fn a_stream_that_waits_shows_life_and_a_full_queue_says_so() {
    let server = Served::new(&endless(), "-np 1 --max-queue 5 --sse-ping-interval 0.02");
    let running = server.start(NATIVE, &json!({ "prompt": "\n" }));
    server.await_metric("requests_processing", 1);
    let signs = [json!({}), json!(""), json!("ping"), json!("response.in_progress"), json!("")];
    let places = ["/choices/0/delta", "/choices/0/text", "/type", "/type", "/content"];
    let waiting = ROUTES.into_iter().zip(places.iter().zip(&signs)).map(|(route, (at, sign))| {
        let mut stream =
            server.start(route, &asking(route, "\n", json!({ "stream": true, "max_tokens": 1 })));
        assert_eq!([(); 4].map(|()| stream.next_event())[3].pointer(at), Some(sign), "{route}");
        stream
    });
    let waiting: Vec<_> = waiting.collect();
    let refusal = server.post(NATIVE, &json!({ "prompt": "\n" }));
    assert!(refusal.error(429, "--max-queue")["code"] == 429 && refusal.headers.contains("retry-after"));

    drop(running);
    for stream in waiting {
        assert!(std::io::read_to_string(stream.0).unwrap().contains(r#":"a""#));
    }
}

#[test]
fn a_stream_shows_life_while_its_prompt_is_read_and_what_was_read_outlives_it() {
    let server = Served::new(&endless(), "-c 262144 --sse-ping-interval 0.02");
    let mut stream = server.start(NATIVE, &json!({ "prompt": "7".repeat(260_000), "stream": true }));
    server.await_metric("requests_processing", 1);
    for event in [(); 3].map(|()| stream.next_event()) {
        assert_eq!(json!([event["content"], event["tokens_predicted"]]), json!(["", 0]));
    }
    drop(stream);
    server.await_metric("requests_processing", 0);
    assert_eq!(
        server.whole(NATIVE, &json!({ "prompt": "7".repeat(40), "n_predict": 1 }))["tokens_cached"],
        32
    );
}

#[cfg(unix)]
#[test]
fn a_server_that_is_loading_says_so() {
    let folder = crate::call::Folder::with(&random());
    let pipe = folder.path("template");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let server = Served::until("listening on ", folder, "-v --chat-template-file template");
    assert_eq!(server.get("/health").error(503, "Loading")["type"], "unavailable_error");
    server.post(CHAT, &asking(CHAT, "Hi", json!({}))).error(503, "Loading");
    std::fs::write(pipe, "{{ messages[0].content }}").unwrap();
    crate::call::eventually(|| (server.get("/health").status == 200).then_some(()));
}

#[cfg(unix)]
#[test]
fn sigterm_lets_answers_finish_for_a_time_and_gives_every_stream_an_ending() {
    let mut server = Served::new(&endless(), "-np 4 --drain-timeout 3");
    let start = |route, more| server.start(route, &asking(route, "\n", more));
    let blockers = [(); 4].map(|()| start(NATIVE, json!({})));
    server.await_metric("requests_processing", 4);
    let short = start(NATIVE, json!({ "n_predict": 2 }));
    server.await_metric("requests_deferred", 1);
    let (streams, unstreamed) =
        (ROUTES.map(|route| start(route, json!({ "stream": true }))), start(CHAT, json!({})));
    server.await_metric("requests_deferred", 7);

    server.terminate();
    assert_eq!(start(CHAT, json!({})).finish().error(503, "stopping")["type"], "unavailable_error");
    drop(blockers);
    assert_eq!(short.finish().json(200)["content"], "ab");
    for stream in streams.map(|stream| std::thread::spawn(|| stream.finish().events().pop().unwrap())) {
        assert!(joined(&[stream.join().unwrap()], "/error/message").contains("stopped"));
    }
    unstreamed.finish().error(503, "stopped");
    assert!(server.process.wait().unwrap().success());
}

#[test]
fn drafts_leave_a_reply_as_it_was_and_are_counted() {
    let body = json!({ "prompt": "b", "max_tokens": 70, "n": 2, "logprobs": 2, "seed": 1 });
    let plain = Served::new(&endless(), "--spec-type none").whole(COMPLETIONS, &body);
    let server = Served::new(&endless(), "--spec-type ngram -md M");
    let drafted = server.whole(COMPLETIONS, &body);
    assert_eq!([&drafted["choices"], &drafted["usage"]], [&plain["choices"], &plain["usage"]]);
    assert!(
        plain["timings"]["draft_n"].is_null() && drafted["timings"]["draft_n_accepted"].as_u64() > Some(40)
    );
    assert!(server.metric("tokens_drafted_total") >= server.metric("tokens_accepted_total").max(80.0));
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_server_uses_no_processor_time() {
    let server = Served::new(&random(), "-t 3");
    server.whole(COMPLETIONS, &json!({ "prompt": "b".repeat(200), "max_tokens": 4 }));
    let activity = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", server.process.id())).unwrap();
        Vec::from_iter(
            threads.map(|thread| std::fs::read_to_string(thread.unwrap().path().join("stat")).ok()),
        )
    };
    crate::call::eventually(|| {
        let before = activity();
        std::thread::sleep(std::time::Duration::from_millis(500));
        (before.len() >= 3 && activity() == before).then_some(())
    });
}
