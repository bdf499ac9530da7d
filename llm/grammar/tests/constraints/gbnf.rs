//! GBNF keeps its language.

use std::collections::BTreeSet;

use crate::{CONTROL, Fixture, gbnf, refusal};

/// Checks a grammar as it is, and again with recursion added, which changes how it is lexed.
#[track_caller]
fn check(source: &str, accepted: &[&str], rejected: &[&str]) {
    let fixture = Fixture::new();
    let recursive = source.replace("root", "old") + "\nroot ::= old | \"§\" root \"§\"";
    for source in [source, &recursive] {
        fixture.check(&fixture.compile(&gbnf(source)), accepted, rejected);
    }
}

#[test]
fn the_notation_is_read() {
    check(r#"root ::= "a\x62\u00e9\U0001F980\n\t\r\"\\\[\]/" "\x7F""#, &["abé🦀\n\t\r\"\\[]/\x7f"], &["ab"]);
    check(r#"root ::= [^"\\\x00-\x1F]+"#, &["a歪🦀 /"], &["", "a\n", "\"", "\\"]);
    check("root ::= [ぁ-ゟァ-ヿ]+ [-+*/] [a^#&&~-] [[\\]]", &["ひらカナ-^[", "あ/-]"], &["漢+a[", "あ,a["]);
    check(
        "root ::= \"ab\"{2} [c]{ 1 , 3 } .{2,} \"d\"{0}",
        &["ababc\n🦀", "ababcccxyz"],
        &["abbcxy", "ababcx"],
    );
    check("root ::= \"a\"+? \"#\" # \"b\"\r\n", &["#", "aa#"], &["#b"]);
    let layout = "# A list.\nroot ::=\n  ( oneItem # first\n  ( \",\" gap_1 oneItem )* )?\ngap_1 ::= | \" \" |\n \"\\n\"\noneItem::=[0-9]";
    check(layout, &["", "1,2, 3,\n4"], &["1,", "1,  2"]);
}

#[test]
fn nothing_is_lexed_greedily() {
    check(r#"root ::= [a-z]+ "s""#, &["cats", "ss"], &["s", "cat"]);
    check(r#"root ::= ("a" | "abc") "bd""#, &["abd", "abcbd"], &["abc"]);
    check(
        r#"root ::= "/*" ([^*] | "*" [^/])* "*/" [0-9]{1,2} [0-9]"#,
        &["/* * */12"],
        &["/**/1", "/**/ */12"],
    );
}

/// The longest text that the random grammars are tried on.
const LONGEST: usize = 4;

type Language = BTreeSet<String>;

fn joined(left: &Language, right: &Language) -> Language {
    let all = left.iter().flat_map(|left| right.iter().map(move |right| format!("{left}{right}")));
    all.filter(|text| text.len() <= LONGEST).collect()
}

/// A random expression, and its short texts, given those of `root`.
fn expression(rng: &mut fastrand::Rng, depth: u32, root: &Language) -> (String, Language) {
    let leaves: [(&str, &[&str]); 5] =
        [("\"a\"", &["a"]), ("\"b\"", &["b"]), ("\"aab\"", &["aab"]), ("[ab]", &["a", "b"]), ("\"\"", &[""])];
    if depth == 0 {
        let leaf = |(source, texts): &(&str, &[&str])| {
            (source.to_string(), texts.iter().map(|text| text.to_string()).collect())
        };
        return leaves.get(rng.usize(..6)).map_or(("root".into(), root.clone()), leaf);
    }
    let [(left, lefts), (right, rights)] = [(); 2].map(|()| expression(rng, depth - 1, root));
    match rng.u8(..4) {
        0 => (format!("({left} | {right})"), &lefts | &rights),
        1 => {
            let counts =
                [("*", 0, LONGEST), ("+", 1, LONGEST), ("?", 0, 1), ("{2,3}", 2, 3), ("{2,}", 2, LONGEST)];
            let (mark, least, most) = *rng.choice(&counts).unwrap();
            let powers =
                std::iter::successors(Some([String::new()].into()), |texts| Some(joined(texts, &lefts)));
            (format!("({left}){mark}"), powers.take(most + 1).skip(least).flatten().collect())
        }
        _ => (format!("{left} {right}"), joined(&lefts, &rights)),
    }
}

#[test]
fn random_grammars_accept_exactly_their_languages() {
    let fixture = Fixture::new();
    let constraints = fixture.compiler();
    let letters: Language = ["", "a", "b"].map(String::from).into();
    let texts = (1..LONGEST).fold(letters.clone(), |texts, _| joined(&texts, &letters));
    for seed in 0..150 {
        // The last choice makes sure that recursion can end.
        let (mut source, mut language) = (String::new(), Language::from(["bb".into()]));
        for _ in 0..texts.len() {
            let more;
            (source, more) = expression(&mut fastrand::Rng::with_seed(seed), 3, &language);
            language.extend(more);
        }
        let constraint = constraints.compile(&gbnf(&format!("root ::= {source} | \"bb\""))).unwrap();
        for text in &texts {
            assert_eq!(fixture.accepts(&constraint, text), language.contains(text), "{text:?} in {source}");
        }
    }
}

#[test]
fn a_rule_that_ends_in_itself_can_go_on_for_long() {
    let fixture = Fixture::new();
    let constraint = fixture.compile(&gbnf(r#"root ::= "a" root | "b" root | "!""#));
    fixture.check(&constraint, &["!", &format!("{}!", "ab".repeat(2500))], &["ab", "!a!"]);
}

#[test]
fn tokens_are_matched_whole() {
    let fixture = Fixture::with(&["<think>", "</think>"], CONTROL);
    let constraint = fixture.compile(&gbnf("root ::= <think> !</think>* </think> <[100,102-103]> [!]"));
    fixture.check(
        &constraint,
        &["<think>the rest</think>a!", "<think></think>d!"],
        &["<think></think>b!", "a!"],
    );
    assert!(!fixture.accepts(&fixture.compile(&gbnf("root ::= .*")), "<think>"));
}

#[test]
fn faults_are_named() {
    let fixture = Fixture::new();
    for (source, cause) in [
        ("root ::= (", "expected ), at line 1, column 11"),
        ("", "the rule root is not defined"),
        ("root ::= item", "the rule item is not defined"),
        ("root ::= \"a\"\nitem = \"b\"", "line 2"),
        ("root ::= \"a", "expected \""),
        ("root ::= [z-a]", "wrong order"),
        ("root ::= []", "empty"),
        ("root ::= \"a\"{3,2}", "wrong order"),
        ("root ::= \"a\"{99999999999}", "above 1000000"),
        (r#"root ::= "\d""#, r"\d is not an escape"),
        (r#"root ::= "\uD800""#, "4 hex digits"),
        ("root ::= <nothing>", "no token <nothing>"),
        ("root ::= <[9999]>", "no token <[9999]>"),
        ("root ::= <|im_end|>", "ends an answer"),
        ("root ::= root", "no token can go on"),
    ] {
        let reason = refusal(fixture.compiler().compile(&gbnf(source)));
        assert!(reason.contains(cause), "{source}: {reason}");
    }
}

#[test]
fn large_grammars_work_up_to_the_limits() {
    let fixture = Fixture::new();
    let nested = |depth| gbnf(&format!("root ::= {}\"a\"{}", "(".repeat(depth), ")".repeat(depth)));
    fixture.check(&fixture.compile(&nested(9999)), &["a"], &["b"]);
    assert!(refusal(fixture.compiler().compile(&nested(100_000))).contains("10000 rules"));
    assert!(refusal(fixture.compiler().compile(&gbnf(&" ".repeat(2 << 20)))).contains("1048576 bytes"));

    let rules = |count, body: fn(usize) -> String| {
        (0..count).map(|at| format!("r{at} ::= {}\n", body(at + 1))).collect::<String>()
    };
    let chain = rules(9990, |next| format!("\"a\" r{next}?"));
    for last in ["\"b\"", "root"] {
        fixture.check(
            &fixture.compile(&gbnf(&format!("root ::= r0\n{chain}r9990 ::= {last}"))),
            &["aaa"],
            &["ab"],
        );
    }
    let words: Vec<String> = (0..20_000).map(|word| format!("\"w{word}\"")).collect();
    fixture.check(
        &fixture.compile(&gbnf(&format!("root ::= {}", words.join("|")))),
        &["w19999"],
        &["w20000"],
    );

    let doubling = rules(64, |next| format!("r{next} r{next}"));
    let reason =
        refusal(fixture.compiler().compile(&gbnf(&format!("root ::= r0\n{doubling}r64 ::= \"ab\""))));
    assert!(reason.contains("too big"), "{reason}");
}

#[test]
fn a_grammar_that_would_take_long_to_compile_is_refused() {
    let (fixture, distinct) = (Fixture::new(), String::from_iter(('\u{10000}'..).take(10_001)));
    let constraints = fixture.compiler();
    for (body, cause) in [
        ("\"a\"? ".repeat(10_001), "10000 uses of ?"),
        (format!("[{distinct}]"), "10000 characters and ranges"),
        (format!("\"{distinct}\" | \"(\" root \")\""), "of which 10000 differ"),
        (format!("\"{}\" | \"(\" root \")\"", "a".repeat(100_000)), "100000 characters and classes"),
    ] {
        let reason = refusal(constraints.compile(&gbnf(&format!("root ::= {body}"))));
        assert!(reason.contains(cause), "{reason}");
    }
}
