//! The conformance suite, on every instruction set that this processor has.

mod orders;
mod sharing;

use std::sync::Arc;

use kvern_cpu::{Cpu, InstructionSet};
use kvern_devices::conformance::cases;
use kvern_graph::{Graph, Node, Op};
use kvern_plan::testing::{Hooked, Hooks};
use kvern_plan::{Backend, Reference, Split};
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

impl Hooks for Faulty {
    fn read(&self, _: &Graph, elements: &mut [f32]) {
        elements.iter_mut().for_each(|element| *element = self.0(*element));
    }
}

fn faulty(spoil: fn(f32) -> f32) -> Hooked<Faulty> {
    Hooked::new(Box::new(Reference), Faulty(spoil))
}

#[test]
fn every_case_can_fail() {
    for case in cases() {
        assert!(!case.check(&faulty(|x| x * 1.0001)).unwrap().passed(), "{}", case.name());
    }
    assert!(!cases()[0].check(&faulty(|_| f32::NAN)).unwrap().passed());
}

#[test]
fn weights_are_shared_and_state_moves_on_the_cpu_the_reference_and_both() {
    let cpu = || Box::new(Cpu::new(2, InstructionSet::chosen().unwrap()).unwrap());
    // The host has the first node and the recurrent state.
    let is_on_host = |(index, node): (usize, &Node)| index == 0 || node.op == Op::CausalConv;
    let placement = Arc::new(move |graph: &Graph| graph.nodes().iter().enumerate().map(is_on_host).collect());
    let split =
        |host| Split { devices: vec![cpu()], shares: Vec::new(), host, placement: Some(placement.clone()) };
    sharing::check_weights(&*cpu());
    sharing::check_weights(&split(cpu()));
    for backend in [&*cpu() as &dyn Backend, &Reference, &split(Box::new(Reference))] {
        sharing::check_export(backend);
        sharing::check_bound_pages(backend);
    }
}

#[test]
fn the_cpu_fuses_a_layer_in_any_order() {
    orders::check(&Cpu::new(2, InstructionSet::chosen().unwrap()).unwrap(), 17);
}

#[test]
fn a_token_of_a_small_step_has_the_bits_that_it_has_alone() {
    orders::check_small_steps(&Cpu::new(2, InstructionSet::chosen().unwrap()).unwrap());
}
