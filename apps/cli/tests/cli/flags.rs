//! Command lines pasted from llama.cpp, its variables, and wrong calls.

use crate::call::Folder;
use crate::models::{chatml, endless, greedy_answer, random, saying};

#[test]
fn a_model_cards_command_runs() {
    let line = "run -m M --jinja -fa on --temp 0.6 --top_k 20 --min-p=0 -t -1 -c 0 -n -1 -ctk f32 -b 2048 -ot exps=CPU -p hi";
    let printed = Folder::with(&saying("Yes.")).kvern(line).succeeds();
    assert_eq!((printed.out.as_str(), printed.lines_with("warning: ")), ("Yes.\n", vec![]));
}

#[test]
fn a_flag_that_kvern_lacks_gets_one_warning_unless_it_would_change_the_output() {
    let folder = Folder::with(&saying("Yes."));
    for flag in [
        "--prio 2",
        "--color",
        "-sm row",
        "--fit on",
        "--no-context-shift",
        "-ngl 99",
        "--mlock",
        "-ot attn=CPU",
    ] {
        let printed = folder.kvern(&format!("run {flag} M {flag} -p hi")).succeeds();
        let [warning] = printed.lines_with("warning: ")[..] else { panic!("{flag}: {}", printed.err) };
        assert!(warning.contains(flag.split(' ').next().unwrap()), "{warning}");
        assert_eq!(printed.out, "Yes.\n");
    }
    folder.kvern("run M -p hi --control-vector v.gguf").fails_as_misuse("--control-vector");
}

#[test]
fn variables_are_read_and_a_flag_wins() {
    let folder = Folder::with(&endless());
    let call = |line| folder.kvern(line).env("LLAMA_ARG_N_PREDICT", "3");
    assert_eq!(call("run -p hi").env("LLAMA_ARG_MODEL", "M").succeeds().out, "aba\n");
    assert_eq!(call("run M -p hi -n 2").env("LLAMA_ARG_MODEL", "absent").succeeds().out, "ab\n");
    call("run M -p hi").env("LLAMA_ARG_CTX_SIZE", "4").fails(&["the context holds 4"]);
}

#[test]
fn a_variable_acts_warns_or_stops_and_is_named() {
    let folder = Folder::with(&saying("Yes."));
    let call = |name, value| folder.kvern("run M -p hi").env(name, value);
    for name in ["LLAMA_ARG_CTX_SIZE", "LLAMA_ARG_DEVICE", "LLAMA_ARG_N_PREDICT", "LLAMA_ARG_CHAT_TEMPLATE"] {
        assert_eq!(call(name, "").succeeds().out, "Yes.\n");
    }
    assert_eq!(call("LLAMA_ARG_EMBEDDINGS", "1").env("LLAMA_ARG_HF_FILE", "f").succeeds().out, "Yes.\n");
    assert!(
        call("LLAMA_ARG_NUMA", "isolate").succeeds().lines_with("warning: ")[0].contains("LLAMA_ARG_NUMA")
    );
    for (name, value) in [
        ("LLAMA_ARG_CACHE_TYPE_K", "q5_0"),
        ("LLAMA_ARG_CTX_SIZE", "large"),
        ("LLAMA_ARG_CHAT_TEMPLATE", "no-such-format"),
        ("LLAMA_ARG_NO_JINJA", "1"),
        ("LLAMA_ARG_OFFLINE", "perhaps"),
    ] {
        call(name, value).fails_as_misuse(name);
    }
    call("LLAMA_ARG_CHAT_TEMPLATE_FILE", "absent").fails(&["absent", "LLAMA_ARG_CHAT_TEMPLATE_FILE"]);
    call("LLAMA_ARG_CTX_SIZE", "large").arg("-c").arg("0").succeeds();
}

#[test]
fn escapes_in_a_flag_are_replaced_unless_asked_not_to() {
    let folder = Folder::with(&saying("Yes."));
    for (line, text) in [(r"run M -v -p a\nb", "a\nb"), (r"run M -v -p a\nb --no-escape", r"a\nb")] {
        assert_eq!(folder.kvern(line).succeeds().prompts(), [chatml(&[("user", text)])]);
    }
}

#[test]
fn rope_flags_replace_the_files_settings() {
    let folder = Folder::with(&random());
    let answer = |flags| greedy_answer(&folder, &format!("M {flags}"));
    assert_eq!(answer("--rope-freq-base 10000"), answer(""));
    assert_ne!(answer("--rope-freq-base 100"), answer(""));
    assert_ne!(answer("--rope-scaling linear --rope-scale 4"), answer(""));
    assert_eq!(answer("--rope-scaling linear --rope-scale 4"), answer("--rope-freq-scale 0.25"));
}

#[test]
fn a_wrong_call_exits_with_2_and_names_the_mistake() {
    let folder = Folder::with(&saying("Yes."));
    for (line, cause) in [
        ("walk", "walk"),
        ("run -p hi", "name a model"),
        ("run M what is this", "in quotes after -p"),
        ("run M -p", "--prompt"),
        ("run M -p hi --tempo 1", "--tempo"),
        ("run M -p hi ---temp 1", "---temp"),
        ("run M -p hi --temp hot", "--temp"),
        ("run M -p hi --top-p 7", "from 0 to 1"),
        ("run M -p hi -n -5", "--predict"),
        ("run M -p hi -ctk q5_0", "f16, bf16, f32, q8_0 or q4_0"),
        ("run M -p hi --device abacus", "cpu"),
        ("run M -p hi -ngl most", "a number of layers"),
        ("bench M -p 0 -n 0", "nothing to time"),
        ("perplexity M", "--file"),
        ("perplexity M -f M --chunks 0", "at least 1"),
        ("tokenize M -p a -f M", "not both"),
        ("check --only nonesuch", "nonesuch"),
    ] {
        folder.kvern(line).fails_as_misuse(cause);
    }
    let mut without_a_card = folder.kvern("run M -p hi --device cuda");
    without_a_card.0.env("CUDA_VISIBLE_DEVICES", "");
    without_a_card.fails(&["cannot use cuda: NVIDIA's driver"]);
}

#[test]
#[cfg(all(target_os = "linux", feature = "gpu"))]
fn with_no_driver_auto_takes_the_cpu_and_a_named_gpu_is_refused() {
    let folder = Folder::with(&saying("Yes."));
    let call = |line: &str| folder.kvern(line).env("VK_ICD_FILENAMES", "absent.json");
    let printed = call("run M -p hi --device auto -v").succeeds();
    assert_eq!(
        (printed.lines_with("debug: running on cpu").len(), printed.lines_with("warning: ")),
        (1, vec![])
    );
    call("run M -p hi --device vulkan").fails(&["no Vulkan driver"]);
    call("run M -p hi --device metal").fails(&["Apple"]);
}
