//! The conformance suite, on every instruction set that this processor has.

use kvern_cpu::{Cpu, InstructionSet};
use kvern_devices::conformance::cases;
use kvern_files::TensorSource;
use kvern_graph::{Graph, ValueId};
use kvern_plan::{Backend, Diagnostics, Error, Input, Program, Reference};
use kvern_quant::DType;

#[test]
fn every_type_has_cases() {
    let cases = cases();
    let has = |prefix: String| cases.iter().any(|case| case.name().starts_with(&prefix));
    for &dtype in DType::ALL {
        assert!(dtype == DType::I32 || has(format!("linear {dtype},")), "{dtype}");
        assert!(dtype == DType::F32 || has(format!("cast {dtype}")), "{dtype}");
    }
}

#[test]
fn the_cpu_agrees_with_the_reference() {
    let (cases, mut failures) = (cases(), Vec::new());
    for set in InstructionSet::supported() {
        let cpu = Cpu::new(2, set).unwrap();
        for case in &cases {
            let outcome = case.check(&cpu).unwrap();
            if !outcome.passed() {
                failures.push(format!("{}: {}: {}", set.name(), case.name(), outcome.error));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn neither_threads_nor_leaving_weights_unpacked_change_a_bit() {
    for set in InstructionSet::supported() {
        let [one, three] = [1, 3].map(|threads| Cpu::new(threads, set).unwrap());
        let three = three.packing_within(|| 0);
        for case in cases() {
            assert!(
                case.result(&one).unwrap() == case.result(&three).unwrap(),
                "{}: {}",
                set.name(),
                case.name()
            );
        }
    }
}

/// The reference, with each result passed through a function.
struct Faulty(fn(f32) -> f32);

struct FaultyProgram(Box<dyn Program>, fn(f32) -> f32, Vec<f32>);

impl Backend for Faulty {
    fn name(&self) -> &str {
        "faulty"
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        Ok(Box::new(FaultyProgram(Reference.load(graph, weights)?, self.0, Vec::new())))
    }
}

impl Program for FaultyProgram {
    fn submit(
        &mut self,
        counts: &[usize],
        inputs: &[Input],
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Error> {
        self.0.submit(counts, inputs, diagnostics)
    }

    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        self.2 = self.0.read(value, len)?.iter().copied().map(self.1).collect();
        Ok(&self.2)
    }
}

#[test]
fn every_case_can_fail() {
    for case in cases() {
        assert!(!case.check(&Faulty(|x| x * 1.0001)).unwrap().passed(), "{}", case.name());
    }
    assert!(!cases()[0].check(&Faulty(|_| f32::NAN)).unwrap().passed());
}
