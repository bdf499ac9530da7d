//! Answers under each setting that must not change them, and at the limits of the context.

use kvern_models::testing::TinyModel;
use kvern_quant::DType;

use crate::call::Folder;
use crate::models::{GREEDY, bytes, endless, greedy_answer, random, saying, scale, with_key};
use crate::server::client::Served;

#[test]
fn a_greedy_answer_ignores_threads_and_chunks() {
    for dtype in [DType::F16, DType::Q4_K] {
        let folder = Folder::with(&TinyModel { dtype, ..TinyModel::default() }.contents());
        let expected = greedy_answer(&folder, "M -t 1");
        for settings in ["-t 2", "-t 3 -ub 7", "-t 32", "-b 1", "-c 40", "--no-repack", "-nr --repack"] {
            assert_eq!(greedy_answer(&folder, &format!("M {settings}")), expected, "{dtype} {settings}");
        }
    }
}

#[test]
fn weights_are_packed_unless_a_flag_says_not() {
    let folder = Folder::with(&random());
    let stay =
        |flags| folder.kvern(&format!("run M {GREEDY} {flags}")).succeeds().err.contains("stay in the file");
    assert_eq!(["", "-nr", "-nr --repack"].map(stay), [false, true, false]);
}

#[test]
fn the_portable_kernels_run_on_any_processor() {
    let folder = Folder::with(&random());
    let portable = |line: &str| folder.kvern(line).env("KVERN_CPU_ISA", "portable").succeeds().out;
    assert!(portable("devices").contains("portable"));
    assert_eq!(portable(&format!("run M {GREEDY}")), greedy_answer(&folder, "M"));
    folder.kvern("run M -p hi").env("KVERN_CPU_ISA", "abacus").fails(&["KVERN_CPU_ISA", "abacus"]);
}

#[cfg(target_os = "linux")]
#[test]
fn threads_follow_affinity() {
    use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

    // A child inherits the affinity of the thread that starts it.
    let mut one_cpu = CpuSet::new();
    one_cpu.set(sched_getcpu());
    sched_setaffinity(None, &one_cpu).unwrap();
    let printed = Folder::with(&saying("Hi")).kvern("bench M -p 1 -n 0 -r 1 -o jsonl").succeeds();
    assert!(printed.out.contains(r#""n_threads":1,"#), "{}", printed.out);
}

#[test]
fn sums_may_exceed_the_range_of_f16() {
    let mut model = TinyModel { dtype: DType::F16, ..TinyModel::default() }.contents();
    scale(&mut model, "blk.0.ffn_up.weight", 2e5);
    let folder = Folder::with(&model);
    for tensor in model.tensors.values_mut() {
        tensor.data = DType::F32.encode_to_vec(&tensor.dtype.decode_to_vec(&tensor.data)).into();
        tensor.dtype = DType::F32;
    }
    model.write(&folder.path("widened"));
    assert_eq!(greedy_answer(&folder, "M"), greedy_answer(&folder, "widened"));
}

#[test]
fn a_prompt_longer_than_the_context_is_refused_with_both_counts() {
    let folder = Folder::with(&saying("Hi"));
    folder.kvern("run M --raw -c 32").input("7".repeat(33)).fails(&["33 tokens", "holds 32", "-c"]);
}

#[test]
fn a_limit_that_overshoots_the_context_is_capped() {
    let folder = Folder::with(&endless());
    let printed = folder.kvern("run M --raw -p b -c 6 -n 4294967298").succeeds();
    assert_eq!(printed.out, "ababa\n");
    assert!(printed.lines_with("warning: ")[0].contains("context of 6 tokens is full"));
}

#[test]
fn a_seed_repeats_an_answer() {
    let folder = Folder::with(&random());
    let answer = |seed| folder.kvern("run M -p hi -n 12 --ignore-eos -s").arg(seed).succeeds().out;
    assert_eq!(answer("1"), answer("1"));
    assert_ne!(answer("1"), answer("2"));
}

#[test]
fn a_files_sampling_keys_replace_the_defaults_and_a_flag_replaces_them() {
    let greedy = greedy_answer(&Folder::with(&random()), "M");
    let folder = Folder::with(&with_key(random(), "general.sampling.temp", 0.0_f32));
    let call = || folder.kvern("run M -p quern -n 12 --ignore-eos -s 1");
    assert_eq!(call().succeeds().out, greedy);
    assert_ne!(call().arg("--temp=1").succeeds().out, greedy);
}

#[test]
fn penalties_and_biases_reach_the_sampler() {
    let folder = Folder::with(&endless());
    let answer =
        |flags: &str| folder.kvern(&format!("run M --raw -p b -n 6 --temp 0 {flags}")).succeeds().out;
    assert_eq!(answer(""), "ababab\n");
    assert_eq!(answer(&format!("-l {}+99", bytes("z")[0])), "zzzzzz\n");
    for flags in ["--presence-penalty 99", "--frequency-penalty 99", "--dry-multiplier 99"] {
        assert!(!answer(flags).contains("abab"), "{flags}");
    }
}

/// A model that reasons "Hm?" and answers "Yes.". Its template shows the reasoning of earlier turns.
pub fn thinking() -> kvern_models::testing::Contents {
    let template =
        "{% for m in messages %}({{ m.reasoning_content }}){{ m.content }}|{% endfor %}<think>{{ '\\n' }}";
    with_key(saying("Hm?</think>Yes."), "tokenizer.chat_template", template)
}

#[test]
fn standard_output_has_the_answer_without_its_reasoning() {
    let folder = Folder::with(&thinking());
    let printed = folder.kvern("run M -p hi").succeeds();
    assert!(printed.out == "Yes.\n" && !printed.err.contains("Hm?"), "{}{}", printed.out, printed.err);
    assert_eq!(folder.kvern("run M -p hi -r m -r s").succeeds().out, "Ye\n");

    let printed = folder.kvern("run M -p hi -n 6").succeeds();
    assert!(printed.out == "\n" && printed.err.contains("ended in its reasoning"), "{}", printed.err);

    let prompts = folder.kvern("run M -i -v").input("one\ntwo\n").succeeds().prompts();
    assert_eq!(prompts[1], "()one|(Hm?)Yes.|()two|<think>\n");
}

#[test]
fn a_server_s_answer_that_ends_in_its_reasoning_is_warned_of() {
    let server = Served::new(&thinking(), "");
    for (flags, warns) in [("", false), ("-n 6", true)] {
        let printed =
            server.folder.kvern(&format!("run --server {} -p hi {flags}", server.address)).succeeds();
        assert_eq!(printed.err.contains("ended in its reasoning"), warns, "{}", printed.err);
    }
}
