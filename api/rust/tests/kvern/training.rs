//! Parameters and variables: training them, saving them and resuming.

use kvern::ErrorKind::{Argument, NotFinite};
use kvern::{AdamW, Builder, DType, Device, Inputs, Optimizer, Session, Weights};

use crate::assert_refused;

/// Fits a line through the origin.
fn trainer(weights: &Weights) -> Session {
    let g = Builder::new();
    let [x, y] = ["x", "y"].map(|name| g.input(name, DType::F32, [2, 1]));
    let error = x.matmul(g.parameter("slope", [1, 1])) - y;
    AdamW::new().weight_decay(0.0).minimize((error * error).mean_all(), 0.1);
    Session::new(&Device::new().unwrap(), g.finish().unwrap(), weights).unwrap()
}

fn untrained() -> Session {
    let mut weights = Weights::new();
    weights.insert("slope", [1, 1], &[0.0]).unwrap();
    trainer(&weights)
}

fn train(session: &mut Session, steps: usize) -> f32 {
    for _ in 0..steps {
        session.run(&Inputs::new().values("x", &[1.0, 2.0]).values("y", &[3.0, 6.0])).unwrap();
    }
    session.state("slope").unwrap()[0]
}

#[test]
fn training_resumes_exactly_from_a_saved_snapshot() {
    let (folder, mut session) = (tempfile::tempdir().unwrap(), untrained());
    let halfway = train(&mut session, 10);
    let (parameters, snapshot) = (session.parameters().unwrap(), session.snapshot().unwrap());
    assert_eq!(format!("{parameters:?}"), r#"{"slope": "F32 [1, 1]"}"#);
    assert_eq!(parameters.values("slope").unwrap(), [halfway]);

    let expected = train(&mut session, 10);
    for name in ["a.gguf", "a.safetensors"] {
        let path = folder.path().join(name);
        snapshot.save(&path).unwrap();
        assert_eq!(train(&mut trainer(&Weights::load(path).unwrap()), 10), expected);
    }
    assert_ne!(train(&mut trainer(&parameters), 10), expected);
    assert!((train(&mut session, 200) - 3.0).abs() < 1e-3);
    assert_refused(session.state("x"), Argument, "no parameter or variable x");
}

#[test]
fn numeric_checks_are_switched_for_each_session() {
    let inputs = Inputs::new().values("x", &[1.0, 2.0]).values("y", &[3.0, f32::NAN]);
    let (mut checked, mut unchecked) = (untrained(), untrained());
    checked.check_numbers(true);
    unchecked.check_numbers(false);
    assert_refused(checked.run(&inputs), NotFinite, "[1, 0]");
    unchecked.run(&inputs).unwrap();
    assert!(unchecked.state("slope").unwrap()[0].is_nan());
}
