//! The graph trace, the profile, the Graphviz export and the origin of a NaN.

use serde_json::Value;

use crate::call::Folder;
use crate::models::{random, saying, scale};

#[test]
fn the_variable_alone_traces_the_steps() {
    let folder = Folder::with(&saying("Yes."));
    let traced = |detail| folder.kvern("run M -p hi").env("KVERN_GRAPH_DEBUG", detail).succeeds();
    let (brief, full) = (traced("1"), traced("2"));
    let steps = brief.lines_with("step ");
    assert_eq!((brief.out.as_str(), &steps), ("Yes.\n", &full.lines_with("step ")));
    for text in [": rms_norm blk.0.ffn_norm", ": rope blk.0.attn_k_rope (concurrent)", ": linear logits"] {
        assert_eq!(steps.iter().filter(|step| step.ends_with(text)).count(), 5, "{text} in {}", brief.err);
    }
    assert!(!brief.err.contains("strides") && full.err.contains("from blk.0.attn_q.weight: F32 ["));
    assert!(traced("0").lines_with("step ").is_empty());
}

#[test]
fn a_profile_holds_the_steps_that_ran() {
    let folder = Folder::with(&random());
    folder.write("text", "7".repeat(40));
    for command in
        ["run M -p hi -n 3", "perplexity M -f text -c 16 --reference M", "bench M -p 8 -n 2 -t 1,2"]
    {
        let call = folder.kvern(&format!("{command} --profile trace.json"));
        let printed = call.env("KVERN_GRAPH_DEBUG", "1").succeeds();
        let steps = printed.lines_with("step ").len();
        let trace: Value = serde_json::from_slice(&folder.read("trace.json")).unwrap();
        let events = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
        assert_eq!(events.count(), steps);
        assert!(printed.lines_with("all ")[0].trim().starts_with(&format!("{steps} ")), "{}", printed.err);
        assert_eq!(printed.lines_with("paged_attention ").len(), 1, "{}", printed.err);
    }
}

#[test]
fn a_mistake_with_the_profiles_path_costs_nothing() {
    let folder = Folder::with(&random());
    folder.kvern("run M -p hi --profile absent/trace.json").fails(&["absent/trace.json"]);
    let model = folder.read("M");
    folder.kvern("run -p hi --profile M").fails_as_misuse("name a model");
    assert_eq!(folder.read("M"), model);
}

#[test]
fn inspect_draws_the_graph() {
    let drawing = Folder::with(&random()).kvern("inspect M --graphviz").succeeds().out;
    assert!(
        drawing.starts_with("digraph ")
            && drawing.contains(r"paged_attention\nblk.1.attention\nF32 [tokens, ")
    );
}

#[test]
fn a_nan_is_traced_to_its_tensor_with_checks_off_or_on() {
    let mut model = random();
    scale(&mut model, "blk.1.attn_k.weight", f32::NAN);
    for setting in ["0", "1"] {
        let folder = Folder::with(&model);
        let call = folder.kvern("run M -p hi").env("KVERN_CHECK_NAN", setting);
        call.fails(&["(linear) computed NaN at [0, 0] of blk.1.attn_k", "blk.1.attn_k.weight"]);
    }
}
