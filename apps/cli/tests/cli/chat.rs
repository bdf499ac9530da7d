//! The chat's history and commands, driven through standard input.

use crate::call::{Folder, Printed};
use crate::models::{OPENING_LEN, chatml, forgetful, greedy_answer, random, saying};

const ANSWER: (&str, &str) = ("assistant", "Yes.");

fn chat(flags: &str, lines: &str) -> Printed {
    let folder = Folder::with(&saying(ANSWER.1));
    folder.write("my notes", "Milk\r\n").kvern(&format!("run M -v -i {flags}")).input(lines).succeeds()
}

#[test]
fn each_turn_sees_the_history_and_reuses_its_cache() {
    let printed = chat("-p one", "\ntwo\\\nlines\n/exit\nnever\n");
    assert_eq!(printed.out, "Yes.\nYes.\n");
    assert_eq!(printed.prompts()[1], chatml(&[("user", "one"), ANSWER, ("user", "two\nlines")]));
    let cached = format!("after {} cached", printed.tokens().len() + ANSWER.1.len());
    assert!(printed.err.contains(&cached), "{}", printed.err);
}

#[test]
fn clearing_keeps_the_instructions() {
    let printed = chat("-sys Rhyme.", "one\n/clear\ntwo\n");
    assert_eq!(printed.prompts()[1], chatml(&[("system", "Rhyme."), ("user", "two")]));
}

#[test]
fn regenerating_replaces_the_last_answer() {
    let printed = chat("", "/regen\none\n/regen\ntwo\n");
    let (first, last) = (chatml(&[("user", "one")]), chatml(&[("user", "one"), ANSWER, ("user", "two")]));
    assert_eq!(printed.prompts(), [first.clone(), first, last]);
    assert_eq!(printed.lines_with("error: "), ["there is no answer to replace yet"]);
}

#[test]
fn a_cached_answer_is_the_cold_one() {
    let folder = Folder::with(&random());
    let printed = folder.kvern("run M -i -n 12 --temp 0 --ignore-eos").input("quern\n/regen\n").succeeds();
    assert_eq!(printed.out, greedy_answer(&folder, "M").repeat(2));
}

#[test]
fn a_sliding_or_recurrent_model_reads_again_only_the_last_answer_and_a_page() {
    for model in forgetful() {
        let lines = format!("{}\n{}\n/regen\nthree\n", "1".repeat(99), "2".repeat(45));
        let printed =
            Folder::with(&model).kvern("run M -v -i -n 40 --temp 0 --ignore-eos").input(lines).succeeds();
        let prompts: Vec<Vec<u32>> = printed.details("debug: tokens: ");
        let reports = printed.lines_with("[prompt: ");
        assert_eq!((prompts.len(), reports.len()), (4, 4));
        for (previous, report) in prompts.iter().zip(&reports[1..]) {
            let cached: usize = report.split(' ').nth(3).unwrap().parse().expect(report);
            assert!(cached + 31 >= previous.len() - OPENING_LEN, "{report}");
        }
    }
}

#[test]
fn a_file_goes_with_the_next_message() {
    let printed = chat("", "/read absent\n/read 'my notes'\n/shout\n/usr/bin?\n");
    assert_eq!(printed.prompts(), [chatml(&[("user", "Milk\n\n/usr/bin?")])]);
    let errors = printed.lines_with("error: ");
    assert!(errors[0].contains("absent") && errors[1].contains("/shout"), "{errors:?}");
}

#[test]
fn a_chat_goes_on_after_a_message_that_is_too_long() {
    let printed = chat("-c 80", &format!("one\n{}\ntwo\n", "7".repeat(80)));
    assert_eq!(printed.out, "Yes.\nYes.\n");
    assert!(printed.lines_with("error: ")[0].contains("the context holds 80"));
    assert_eq!(printed.prompts()[1], chatml(&[("user", "one"), ANSWER, ("user", "two")]));
}

#[test]
fn undoing_takes_back_a_turn() {
    let printed = chat("", "/undo\none\ntwo\n/undo\nthree\n");
    assert_eq!(printed.prompts()[2], chatml(&[("user", "one"), ANSWER, ("user", "three")]));
    assert_eq!(printed.lines_with("error: "), ["there is nothing to take back"]);
}

#[test]
fn the_instructions_and_the_sampling_change_in_a_chat() {
    let printed = chat("-sys Rhyme.", "/system\n/system Be brief.\none\n/system \"\"\n/regen\n");
    assert!(printed.out.starts_with("Rhyme.\n"));
    assert_eq!(
        printed.prompts(),
        [chatml(&[("system", "Be brief."), ("user", "one")]), chatml(&[("user", "one")])]
    );

    let folder = Folder::with(&random());
    let lines = "/set top-p 7\n/set colour 1\n/set temperature 0\n/set top_k=5\nquern\n";
    let printed = folder.kvern("run M -i -n 12 --temp 5 --ignore-eos").input(lines).succeeds();
    assert_eq!(printed.out, greedy_answer(&folder, "M"));
    let errors = printed.lines_with("error: ");
    assert!(errors[0].contains("from 0 to 1") && errors[1].contains("no setting colour"), "{errors:?}");
}

#[test]
fn a_full_context_drops_the_oldest_turns_and_says_so() {
    let printed =
        chat("-c 160 -sys Hi.", &"123456789".chars().map(|digit| format!("{digit}\n")).collect::<String>());
    assert_eq!(printed.out, "Yes.\n".repeat(9));
    assert!(printed.lines_with("warning: ")[0].contains("no longer sees the first"));
    let last = printed.prompts().pop().unwrap();
    assert!(last.contains("Hi.") && last.contains("\n8<") && !last.contains("\n1<"), "{last}");
}

#[test]
fn a_template_is_chosen_by_its_name_or_by_ollamas() {
    let prompt = |folder: &Folder, line: &str| {
        folder.kvern(&format!("{line} -p hi -n 1 -v")).succeeds().prompts().remove(0)
    };
    let folder = Folder::with(&saying("Yes."));
    let gemma = "<start_of_turn>user\nhi<end_of_turn>\n<start_of_turn>model\n";
    assert!(prompt(&folder, "cli M --chat-template gemma").ends_with(gemma));
    assert!(prompt(&folder, "run M --chat-template {{messages[0].content}}!").ends_with("hi!"));
    folder.kvern("run M --chat-template gema").fails_as_misuse("llama3, llama4");

    let mut bare = saying("Yes.");
    bare.metadata.remove("tokenizer.chat_template");
    folder.add_to_ollama("rye", &bare, &[("template", "<start_of_turn>user\n{{ .Prompt }}<end_of_turn>\n")]);
    assert!(prompt(&folder, "run rye").ends_with(gemma));
}
