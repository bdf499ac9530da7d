//! The reference interpreter against sums worked by hand, and the checks on a session's calls.

use std::collections::HashMap;

use kvern_files::StoredTensor;
use kvern_graph::{Builder, PageMap, Pairing, Rotation};
use kvern_plan::Input::{F32, I32};
use kvern_plan::{Reference, Session};
use kvern_quant::DType;

fn assert_near(found: &[f32], expected: &[f32]) {
    let near = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6);
    assert!(near, "{found:?} is not {expected:?}");
}

#[test]
fn composite_ops_mean_what_they_should() {
    let g = Builder::new();
    let x = g.input("x", DType::F32, [1, 1, 5]);
    let quarter_turn =
        Rotation::new(g.input("position", DType::I32, [1]), g.constant(&[std::f32::consts::FRAC_PI_4, 0.0]));
    g.output("adjacent", x.rope(quarter_turn, Pairing::Adjacent));
    g.output("halves", x.rope(quarter_turn * 0.5, Pairing::Halves));
    g.output("normed", x.slice(2, 2..4).rms_norm(g.constant(&[1.0, -2.0]), 12.5));
    let mut session = Session::new(&Reference, g.finish().unwrap(), &HashMap::new()).unwrap();
    session.submit(&[], &[F32(&[1.0, 2.0, 3.0, 4.0, 5.0]), I32(&[2])]).unwrap();
    assert_near(session.output("adjacent").unwrap(), &[-2.0, 1.0, 3.0, 4.0, 5.0]);
    assert_near(session.output("halves").unwrap(), &[-1.5, 1.0, 0.5, 2.0, 5.0]);
    assert_near(session.output("normed").unwrap(), &[0.6, -1.6]);
}

/// Keys and values are the rows of a table, on two pages of two slots.
fn attention(table: &[f32]) -> Result<Session, kvern_plan::Error> {
    let g = Builder::new();
    let rows = g.count("rows", 2);
    let x = g
        .weight("table", DType::F32, [3, 1])
        .gather(g.input("ids", DType::I32, [rows]))
        .reshape((rows, 1, 1));
    let slots = g.input("slots", DType::I32, [rows]);
    let [keys, values] = ["k", "v"].map(|name| g.pages(name, DType::F32, [2, 1, 32, 1]).write_rows(x, slots));
    let map = PageMap {
        spans: g.input("spans", DType::I32, (rows, 3)),
        page_table: g.input("pages", DType::I32, [1, 2]),
    };
    g.output("y", x.paged_attention(keys, values, map, 0.0));
    let data = DType::F32.encode_to_vec(table).into();
    let weights = HashMap::from([(
        "table".into(),
        StoredTensor { dtype: DType::F32, shape: vec![table.len(), 1], data },
    )]);
    Session::new(&Reference, g.finish()?, &weights)
}

#[test]
fn state_lasts_between_runs() {
    let mut session = attention(&[1.0, 3.0, 8.0]).unwrap();
    session
        .submit(&[2], &[I32(&[0, 1]), I32(&[62, 63]), I32(&[0, 30, 31, 0, 30, 32]), I32(&[1, 0])])
        .unwrap();
    assert_near(session.output("y").unwrap(), &[1.0, 2.0]);
    session.submit(&[1], &[I32(&[2]), I32(&[0]), I32(&[0, 31, 33]), I32(&[1, 0])]).unwrap();
    assert_near(session.output("y").unwrap(), &[5.5]);
}

#[test]
fn wrong_calls_are_refused_by_name() {
    let mut session = attention(&[1.0, 3.0, 8.0]).unwrap();
    assert_eq!(session.output("y").unwrap_err().to_string(), "nothing has run yet, or the latest run failed");
    let good = [I32(&[0, 1]), I32(&[0, 1]), I32(&[0, 0, 1, 0, 0, 2]), I32(&[0, 1])];
    let wrong = [
        (0, I32(&[0, 3]), "ids holds 3"),
        (0, I32(&[-1, 0]), "ids holds -1"),
        (0, I32(&[0]), "ids takes 2 I32, not 1 I32"),
        (0, F32(&[0.0, 1.0]), "ids takes 2 I32, not 2 F32"),
        (1, I32(&[0, 64]), "slots holds 64"),
        (1, I32(&[1, 1]), "names the slot 1 twice"),
        (2, I32(&[0, 0, 1, 1, 0, 2]), "spans holds [1, 0, 2]"),
        (2, I32(&[0, 0, 1, 0, 0, 65]), "spans holds [0, 0, 65]"),
        (2, I32(&[0, 1, 1, 0, 0, 2]), "spans holds [0, 1, 1]"),
        (3, I32(&[2, 0]), "pages holds 2"),
    ];
    for (position, input, expected) in wrong {
        let mut inputs = good;
        inputs[position] = input;
        let message = session.submit(&[2], &inputs).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert!(session.submit(&[3], &good).unwrap_err().to_string().contains("above its maximum of 2"));
    session.submit(&[2], &good).unwrap();
    assert!(session.output("z").unwrap_err().to_string().contains("no output z"));
}

#[test]
fn only_the_pages_that_spans_reach_are_checked() {
    let mut session = attention(&[1.0, 3.0, 8.0]).unwrap();
    let mut submit = |spans: [[i32; 3]; 2], pages: [i32; 2]| {
        session.submit(&[2], &[I32(&[0, 1]), I32(&[0, 1]), I32(spans.as_flattened()), I32(&pages)]).is_ok()
    };
    let (first, second, both) = ([0, 0, 32], [0, 32, 64], [0, 31, 33]);
    assert!(submit([first, first], [0, 9]) && submit([second, second], [-1, 0]));
    assert!(!submit([first, both], [0, 9]) && !submit([second, both], [-1, 0]));
    assert!(!submit([first, second], [0, 9]) && !submit([second, first], [-1, 0]));
}

#[test]
fn a_weight_of_the_wrong_shape_is_named() {
    let message = attention(&[1.0]).err().unwrap().to_string();
    assert_eq!(message, "the weight table is F32 [1, 1], not F32 [3, 1]");
}
