//! Input past a limit is refused with its cause, in little memory and little time.

use std::fs::File;

use serde_json::json;

use crate::call::{Call, Folder};
use crate::models::{bytes, encoder, random};
use crate::server::client::Served;

/// 1 GiB of writable memory, and seconds of processor time, which a busy machine does not use up.
/// A limit on addresses would also count those that are only reserved.
const CAPS: &str = "ulimit -c 0; ulimit -d 1048576; ulimit -t 3";

const MIB: usize = 1 << 20;

fn capped(folder: &Folder, line: &str) -> Call {
    folder.kvern_under(CAPS, line).env("LLAMA_ARG_THREADS", "1")
}

fn capped_server() -> Served {
    Served::under(CAPS, Folder::with(&random()))
}

fn nested(open: &str, depth: usize, inside: &str, close: &str) -> String {
    [&open.repeat(depth), inside, &close.repeat(depth)].concat()
}

/// The start of a GGUF file with these counts, whose first key or tensor is `x`.
fn gguf(tensors: u64, keys: u64, rest: &[&[u8]]) -> Vec<u8> {
    let counts = [tensors, keys, 1].map(u64::to_le_bytes).concat();
    [&b"GGUF\x03\0\0\0"[..], &counts, b"x", &rest.concat()].concat()
}

#[test]
fn a_ggufs_counts_and_nesting() {
    let [word, string, array] = [4_u32, 8, 9].map(u32::to_le_bytes);
    let (huge, list_of_one_list) = ((1_u64 << 32).to_le_bytes(), [&array[..], &1_u64.to_le_bytes()].concat());
    let folder = Folder::empty();
    for (start, cause) in [
        (gguf(1 << 32, 0, &[]), "tensor count"),
        (gguf(0, 1 << 32, &[]), "key count"),
        (gguf(0, 1, &[&string, &huge]), "string length"),
        (gguf(0, 1, &[&array, &word, &huge]), "array length"),
        (gguf(0, 1, &[&array, &string, &huge]), "array length"),
        (gguf(0, 1, &[&array, &list_of_one_list.repeat(100_000)]), "nested"),
        (gguf(1, 0, &[&u32::MAX.to_le_bytes()]), "dimensions"),
    ] {
        // A hole makes the file longer than the cap, and takes no room on the disk.
        let file = File::options().write(true).open(folder.write("M", start).path("M")).unwrap();
        file.set_len(2 << 30).unwrap();
        capped(&folder, "run M -p hi").fails(&[cause]);
    }
}

#[test]
fn a_text_that_never_ends() {
    capped(&Folder::with(&random()), "run M -f /dev/zero").fails(&["/dev/zero", "256 MiB"]);
}

#[test]
fn a_text_far_longer_than_the_context() {
    for (model, line) in [(random(), "run M -f text"), (encoder(), "embed M -f text --pooling mean")] {
        let folder = Folder::with(&model);
        capped(folder.write("text", "A".repeat(60 * MIB)), line).fails(&["has 629145", "context"]);
    }
}

#[test]
fn a_grammars_size_and_nesting() {
    let folder = Folder::with(&random());
    let run = |grammar: String| capped(folder.write("G", grammar), "run M -p hi --grammar-file G");
    run(format!("root ::= {}", "[a] ".repeat(2 * MIB))).fails(&["G", "4 MiB"]);
    run(format!("root ::= {}", "[a] ".repeat(MIB / 2))).fails_as_misuse("longer than");
    run(format!("root ::= {}", nested("(", 100_000, "[a]", ")"))).fails_as_misuse("more than");
    run("root ::= [a]{99999999999}".into()).fails_as_misuse("a count is above");
}

#[test]
fn a_schemas_size_and_nesting() {
    let folder = Folder::with(&random());
    let run = |schema: String| capped(folder.write("S", schema), "run M -p hi -jf S");
    let listing = |values| format!(r#"{{"enum": [{}0]}}"#, "0,".repeat(values));
    run(listing(16 * MIB)).fails(&["S", "4 MiB"]);
    run(listing(MIB)).fails_as_misuse("longer than");
    run(listing(100_000)).fails_as_misuse("values");
    run(nested(r#"{"items":"#, 125, "{}", "}")).fails_as_misuse("nests");
    run(nested(r#"{"items":"#, 100_000, "{}", "}")).fails_as_misuse("recursion limit");

    let part = |part| {
        let keys = (0..1900).map(|key| (format!("{part}-{key}"), json!({})));
        json!({ "properties": serde_json::Map::from_iter(keys) })
    };
    let references = [0, 1, 2, 3].map(|part| json!({ "$ref": format!("#/$defs/{part}") }));
    let parts = serde_json::Map::from_iter((0..4).map(|number| (number.to_string(), part(number))));
    run(json!({ "allOf": references, "$defs": parts }).to_string()).fails_as_misuse("2000 entries");
}

#[test]
fn a_requests_size_nesting_and_values() {
    let list = |item: &str, len| format!("[{}0]", format!("{item},").repeat(len));
    for (prompt, status, cause) in [
        (format!("\"{}\"", "A".repeat(33 * MIB)), 413, "--max-body"),
        (format!("\"{}\"", "A".repeat(31 * MIB)), 413, "prompt is too long"),
        (nested("[", 100_000, "", "]"), 400, "nests"),
        (list("0", 15 * MIB), 413, "values"),
        (list(&nested(r#"{"":"#, 90, "0", "}"), 22_000), 413, "lists and objects"),
    ] {
        let (server, body) = (capped_server(), format!(r#"{{"prompt": {prompt}}}"#));
        server.send("POST /completion", &[], body.as_bytes()).finish().error(status, cause);
        server.whole("/completion", &json!({ "prompt": "A", "n_predict": 1 }));
    }
}

#[test]
fn what_a_response_would_repeat() {
    let server = capped_server();
    let (long, tools) = ("A".repeat(3 * MIB), vec![json!({ "type": "custom", "name": "f" }); 1000]);
    let namespace = json!({ "type": "namespace", "name": long, "tools": tools });
    server.post("/v1/responses", &json!({ "input": "Hi", "tools": [namespace] })).error(400, "tools[0].name");
    let metadata = json!({ "one": long, "two": long });
    server.post("/v1/responses", &json!({ "input": "Hi", "metadata": metadata })).error(413, "metadata");
}

#[test]
fn the_longest_text_that_is_taken_can_be_listed_in_pieces() {
    let body = json!({ "content": "7".repeat(MIB), "with_pieces": true });
    let reply = capped_server().post("/tokenize", &body);
    let piece = json!({ "id": bytes("7")[0], "piece": "7" });
    assert_eq!((reply.status, reply.body.matches(&piece.to_string()).count()), (200, MIB));
}
