//! Answers held to a grammar or a schema.

use crate::call::Folder;
use crate::models::{random, saying};

#[test]
fn each_flag_holds_the_answer() {
    let folder = Folder::with(&random());
    let (grammar, schema) = (r#"root ::= [0-9]{5} "\x21""#, r#"{"type": "string", "pattern": "^\\d{5}$"}"#);
    folder.write("grammar", grammar).write("schema", schema);
    for (flags, value, marks) in [
        ("--grammar", grammar, "!"),
        ("--raw --ignore-eos --grammar", grammar, "!"),
        ("--grammar-file", "grammar", "!"),
        ("-j", schema, "\"\""),
        ("-jf", "schema", "\"\""),
    ] {
        let printed = folder.kvern(&format!("run M -q -p hi -s 1 {flags}")).arg(value).succeeds();
        let (digits, rest): (String, String) = printed.out.chars().partition(char::is_ascii_digit);
        assert_eq!((digits.len(), rest.trim_end(), &*printed.err), (5, marks, ""), "{flags}");
    }
}

#[test]
fn each_turn_starts_afresh() {
    let folder = Folder::with(&saying("Hi"));
    let printed =
        folder.kvern("run M -i --grammar").arg(r#"root ::= "No.""#).input("one\ntwo\n/regen\n").succeeds();
    assert_eq!(printed.out, "No.\nNo.\nNo.\n");
}

#[test]
fn a_constraint_is_refused_rather_than_dropped() {
    let folder = Folder::with(&saying("Hi"));
    folder.kvern("run M -i --grammar").arg("root ::= (").fails_as_misuse("expected ), at line 1, column 11");
    folder.kvern(r#"run M -p hi -j {"items":{"type":"wizard"}}"#).fails_as_misuse("#/items");
    folder.kvern("run M -p hi -j {").fails_as_misuse("not valid JSON");
    folder.kvern("run M -p hi -j {} --grammar-file G").fails_as_misuse("cannot be used with");
    folder.kvern("run M -p hi --grammar-file missing").fails(&["missing"]);
}

#[test]
fn an_answer_that_breaks_its_schema_is_a_failure() {
    let run = |answer| {
        let folder = Folder::with(&saying(answer));
        let output = folder.kvern(r#"run M -q -p hi -j {"not":{"const":7}}"#).0.output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap().contains("breaks #/not"))
    };
    assert_eq!([run("8"), run("7")], [(true, false), (false, true)]);
}
