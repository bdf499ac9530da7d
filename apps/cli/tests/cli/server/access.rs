//! Keys, origins, hosts and clients that stall.

use std::io::Read;

use serde_json::json;

use super::*;
use crate::call::Folder;
use crate::models::{endless, random};

#[test]
fn a_key_is_needed_for_all_but_health_and_the_page() {
    let folder = Folder::with(&random());
    folder.write("keys", "\u{feff}third\r\n\r\n");
    let server = Served::in_folder(folder, "--api-key first,second --api-key-file keys");
    let status =
        |route: &str, header: &[&str]| server.send(&format!("GET {route}"), header, b"").finish().status;
    for header in ["Authorization: Bearer first", "authorization: bearer second", "X-Api-Key: third"] {
        assert_eq!(status("/props", &[header]), 200, "{header}");
    }
    for header in
        ["Authorization: Bearer firs", "Authorization: Bearer ", "Authorization: first", "X-Api-Key:"]
    {
        assert_eq!(status("/props", &[header]), 401, "{header}");
    }
    assert_eq!(
        ["/health", "/", "/page/main.js", "/metrics", "/v1/models"].map(|route| status(route, &[])),
        [200, 200, 200, 401, 401]
    );
    for route in ROUTES {
        assert_eq!(
            server.post(route, &asking(route, "Hi", json!({}))).error(401, "key")["type"],
            "authentication_error"
        );
    }
}

#[test]
fn a_key_file_may_come_from_a_variable_and_have_comments() {
    let folder = Folder::with(&random());
    folder.write("keys", "#old-key\n  # team keys\nnew#key\n").write("notes", "# none yet\n");
    folder.write("spaced", "# keys\nsecret # Ada's\n");
    folder.kvern("serve M --port 0 --api-key-file notes").fails_as_misuse("empty");
    folder
        .kvern("serve M --port 0 --api-key-file spaced")
        .fails_as_misuse("line 2 of spaced has white space");
    folder.kvern("serve M --port 0 --api-key").arg("two words").fails_as_misuse("white space");
    let server = Served::with_variable(folder, "LLAMA_ARG_API_KEY_FILE", "keys");
    let status = |key| server.send("GET /props", &[&format!("X-Api-Key: {key}")], b"").finish().status;
    assert_eq!(["", "#old-key", "# team keys", "new#key"].map(status), [401, 401, 401, 200]);
}

#[test]
fn localhost_stands_for_every_origin_on_this_machine() {
    let server = Served::new(&random(), "--cors-origins localhost");
    let status = |origin| server.send("GET /health", &[&format!("Origin: {origin}")], b"").finish().status;
    assert_eq!(
        ["http://localhost:3000", "http://[::1]", "http://localhost.example"].map(status),
        [200, 200, 403]
    );
}

#[test]
fn other_sites_are_refused_unless_a_flag_allows_them() {
    let server = Served::new(
        &random(),
        "--allow-origin https://friend.example/ --allow-host proxy.example --api-key k",
    );
    let ask = |headers: &[&str]| server.send("GET /health", headers, b"").finish();
    for origin in ["https://other.example", "http://localhost:3000", "null", "https://friend.example.org"] {
        let reply = ask(&["Host: localhost:8080", &format!("Origin: {origin}")]);
        reply.error(403, "--allow-origin");
        assert!(!reply.headers.contains("access-control"));
    }
    for origin in
        ["http://localhost:8080", "https://friend.example", "app://obsidian.md", "vscode-webview://1a2b"]
    {
        let headers = [
            "Host: localhost:8080",
            &format!("Origin: {origin}"),
            "Access-Control-Request-Headers: authorization",
        ];
        let allowed = format!("access-control-allow-origin: {origin}");
        let (reply, preflight) =
            (ask(&headers), server.send(&format!("OPTIONS {CHAT}"), &headers, b"").finish());
        assert!(reply.status == 200 && reply.headers.contains(&allowed), "{reply:?}");
        assert!(
            preflight.status == 204 && preflight.headers.contains("allow-headers: authorization"),
            "{preflight:?}"
        );
    }
    for host in ["rebound.example:8080", "notlocalhost", "localhost.example"] {
        ask(&[&format!("Host: {host}"), &format!("Origin: http://{host}")]).error(403, "--allow-host");
    }
    for host in ["host.docker.internal:8080", "127.0.0.1", "[::1]:8080", "LOCALHOST", "proxy.example:443"] {
        assert_eq!(ask(&[&format!("Host: {host}")]).status, 200, "{host}");
    }
}

#[test]
fn any_host_will_do_off_loopback() {
    let server = Served::new(&random(), "--host 0.0.0.0 --api-key k");
    assert_eq!(server.send("GET /health", &["Host: mill.example"], b"").finish().status, 200);
}

#[test]
fn a_client_that_stalls_is_dropped() {
    let server = Served::new(&endless(), "--timeout 0.3");
    assert_eq!(server.send_bytes(b"POST /completion HTTP/1.1\r\nHost:").0.read(&mut [0]).unwrap(), 0);
    server.send_bytes(b"POST /completion HTTP/1.0\r\nContent-Length: 9\r\n\r\n{").finish().error(408, "body");

    let mut deaf = server.start(NATIVE, &json!({ "prompt": "\n", "stream": true, "n_probs": 100 }));
    deaf.next_event();
    server.await_metric("requests_processing", 0);
    assert!(server.metric("tokens_predicted_total") < 100_000.0);
}
