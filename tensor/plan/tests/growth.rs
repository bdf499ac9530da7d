//! State that grows on a device.

use std::collections::HashMap;

use kvern_graph::{Builder, Slot};
use kvern_plan::{Error, Growth, Input};
use kvern_quant::DType;

#[test]
fn state_grows_with_room_to_spare_or_else_just_enough() {
    let g = Builder::new();
    let (history, slots) = (g.variable("history", [100, 1, 1]), g.input("slots", DType::I32, [1, 2]));
    g.output("y", g.full([1, 1], 1.0).causal_conv(g.full([1, 2], 1.0), history, slots).0);
    g.output("read whole", g.variable("other", [100]));
    let graph = &g.finish().unwrap();

    let mut growth = Growth::new(graph, &HashMap::new(), |_| unreachable!("there are no pages"));
    assert!(graph.states().map(|(id, _)| growth.bytes(graph, id)).eq([4, 400]));
    assert_eq!(growth.headroom(graph), 396);

    // The slots that are asked for when a run saves to `slot`, on a device that has room for 50.
    let mut asked = |slot: i32| {
        let mut asked = Vec::new();
        let outcome = growth.prepare(graph, &[Input::I32(&[Slot::EMPTY, slot])], |_, bytes| {
            asked.push(bytes / 4);
            let full = Error::Memory { bytes, purpose: "history".into(), cause: "it is full".into() };
            if bytes <= 200 { Ok(()) } else { Err(full) }
        });
        (asked, outcome.is_ok())
    };
    assert_eq!([0, 7, 13].map(&mut asked), [(vec![], true), (vec![14], true), (vec![], true)]);
    assert_eq!([89, 47, 47].map(&mut asked), [(vec![100, 90], false), (vec![64, 48], true), (vec![], true)]);
}
