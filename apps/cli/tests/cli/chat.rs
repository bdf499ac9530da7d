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
