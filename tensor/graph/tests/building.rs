//! What the builder accepts, and how it reports mistakes.

use kvern_graph::{Activation, Builder, Op, Optimizer, PageMap, Pairing, Rotation, Sgd, Sliding, Tensor};
use kvern_quant::DType::{F16, F32, I32, Q4_K, Q8_0};

fn mistake(build: impl FnOnce(&Builder)) -> String {
    let g = Builder::new();
    build(&g);
    g.finish().unwrap_err().to_string()
}

#[test]
fn a_shape_mistake_names_the_op_both_shapes_and_the_line() {
    let mut line = 0;
    let message = mistake(|g| {
        let x = g.input("x", F32, (g.count("tokens", 4), 8));
        line = line!() + 1;
        let y = x.linear(g.weight("w", F16, [3, 9]));
        g.output("y", (y + x).reshape([5]));
    });
    assert!(message.starts_with("linear: [tokens, 8] does not fit the weight [3, 9]"), "{message}");
    assert!(message.contains(&format!("building.rs:{line}:")), "{message}");
}

#[test]
fn nodes_remember_the_callers_line() {
    let g = Builder::new();
    let line = line!() + 1;
    g.input("x", F32, [2, 8]).rms_norm(g.weight("w", F16, [8]), 1e-5);
    let graph = g.finish().unwrap();
    let built: Vec<_> = graph.nodes().iter().map(|node| (node.op.name(), node.location.line())).collect();
    assert_eq!(built, [("copy", line), ("rms_norm", line)]);
}

#[test]
fn broadcasting_follows_numpy() {
    let g = Builder::new();
    let tokens = g.count("tokens", 4);
    let sum = g.input("a", F32, (tokens, 1, 5)) + g.input("b", F32, [3, 1]);
    assert_eq!(sum.shape(), (tokens, 3, 5).into());
    let _ = sum * g.input("c", F32, [4, 3, 5]);
    assert!(g.finish().unwrap_err().to_string().contains("[tokens, 3, 5] and [4, 3, 5] do not broadcast"));
}

#[test]
fn reshaping_keeps_the_count() {
    let g = Builder::new();
    let tokens = g.count("tokens", 4);
    let x = g.input("x", F32, (tokens, 6));
    assert_eq!(x.reshape((tokens * 2, 3)).shape().to_string(), "[2*tokens, 3]");
    x.reshape([4, 6]);
    assert!(g.finish().unwrap_err().to_string().contains("[tokens, 6] cannot become [4, 6]"));
}

#[test]
fn a_replaced_version_of_state_cannot_be_read() {
    let message = mistake(|g| {
        let [keys, values] = ["keys", "values"].map(|name| g.pages(name, F16, [2, 1, 32, 8]));
        let rows = g.input("rows", F32, [1, 1, 8]);
        keys.write_rows(rows, g.input("slots", I32, [1]));
        let map = PageMap { spans: g.input("spans", I32, [1, 3]), page_table: g.input("table", I32, [1, 2]) };
        rows.paged_attention(keys, values, map, 1.0);
    });
    assert!(message.contains("this version of keys has been replaced"), "{message}");
}

#[test]
fn impossible_declarations_are_mistakes() {
    assert!(mistake(|g| _ = g.weight("w", Q4_K, [4, 100])).contains("not whole blocks of Q4_K"));
    assert!(
        mistake(|g| _ = g.pages("k", Q4_K, [1, 1, 32, 256])).contains("not F32, F16, BF16, Q8_0 or Q4_0")
    );
    let message = mistake(|g| _ = g.pages("k", Q8_0, [1, 1, 32, 80]));
    assert!(
        message.contains("k cannot be Q8_0: its heads have 80 elements, not a multiple of 32"),
        "{message}"
    );
    assert!(mistake(|g| _ = g.weight("w", F32, [usize::MAX, 7])).contains("too large"));
    assert!(mistake(|g| _ = g.input("x", F32, [1; 7])).contains("1 to 6 axes"));
    assert!(mistake(|g| _ = g.input("x", F32, [3]).slice(0, 2..4)).contains("no part of axis 0"));
    assert!(mistake(|g| _ = g.input("x", F32, [3, 2]).permute(&[0, 0])).contains("no order of the axes"));
    assert!(mistake(|g| _ = g.input("x", F32, [3, 2]).gather(g.constant(&[1.0]))).contains("not I32"));
}

#[test]
fn decomposition_replaces_only_the_ops_without_a_kernel() {
    let g = Builder::new();
    let x = g.input("x", F32, [2, 3, 8]);
    let rotation = Rotation::new(g.input("positions", I32, [2]), g.constant(&[1.0, 0.1]));
    let turned = x.rms_norm(g.constant(&[1.0; 8]), 1e-5).rope(rotation, Pairing::Adjacent);
    g.output("y", turned.glu(x, Activation::Silu));
    let graph = g.finish().unwrap().decomposed(|op| matches!(op, Op::Glu(_))).unwrap();
    let left: Vec<Op> = graph.nodes().iter().map(|node| node.op).filter(|op| op.is_composite()).collect();
    assert_eq!(left, [Op::Glu(Activation::Silu)]);
}

#[test]
fn operands_that_do_not_fit_are_named() {
    type Wrong = for<'g> fn(&'g Builder, Tensor<'g>) -> Tensor<'g>;
    let cases: [(Wrong, &str); 10] = [
        (|_, x| x.matmul(x), "matmul: [2, 3, 4, 5] does not fit [2, 3, 4, 5]"),
        (
            |_, x| x.concat(x.transpose(), 1),
            "concat: [2, 3, 4, 5] and [2, 3, 5, 4] differ in more than axis 1",
        ),
        (|_, x| x.sum(4), "sum: [2, 3, 4, 5] has no axis 4"),
        (|_, x| x.top_k(6).0, "top_k: the rows of [2, 3, 4, 5] have no 6 largest"),
        (
            |_, x| x.conv2d(x, Sliding::new(), 2),
            "conv2d: [2, 3, 4, 5] does not fit the weight [2, 3, 4, 5] in 2",
        ),
        (|_, x| x.max_pool([5, 1], Sliding::new()), "does not fit in [4, 5]"),
        (|_, x| x.im2col([1, 1], Sliding::new().stride([0, 1])), "has a zero"),
        (|g, x| x.cross_entropy(g.iota(5)), "cross_entropy: logits [2, 3, 4, 5] do not fit the labels [5]"),
        (|_, x| x.assign(x), "assign: [2, 3, 4, 5] is not the whole of a parameter or variable"),
        (|g, _| g.input("x", F32, [1]), "there is already an input x"),
    ];
    for (wrong, expected) in cases {
        let message = mistake(|g| _ = wrong(g, g.input("x", F32, [2, 3, 4, 5])));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn nothing_from_another_graph_is_accepted() {
    let other = Builder::new();
    let (count, foreign) = (other.count("rows", 3), other.constant(&[1.0]));
    assert!(mistake(|g| _ = g.input("x", F32, [count])).contains("a count of another graph"));
    let g = Builder::new();
    let _ = g.constant(&[1.0]) + foreign;
    assert!(g.mistake().unwrap().to_string().contains("from another graph"));
}

#[test]
fn asking_for_a_gradient_that_does_not_exist_is_a_mistake() {
    let through = |op: for<'g> fn(&'g Builder, Tensor<'g>) -> Tensor<'g>| {
        mistake(|g| Sgd::new().minimize(op(g, g.parameter("w", [1, 1, 256])), 0.1))
    };
    let attended = through(|g, w| {
        let [keys, values] = ["keys", "values"].map(|name| g.pages(name, F16, [1, 1, 32, 256]));
        let map = PageMap { spans: g.input("spans", I32, [1, 3]), page_table: g.input("table", I32, [1, 1]) };
        w.paged_attention(keys, values, map, 1.0).sum_all()
    });
    assert!(
        attended.contains("paged_attention, built at") && attended.contains("has no gradient"),
        "{attended}"
    );
    assert!(through(|_, w| w.cast(Q4_K).sum_all()).contains("has no gradient"));
    assert!(through(|g, w| g.variable("v", [1, 1, 256]).assign(w).sum_all()).contains("assign, built at"));
    assert!(through(|_, w| w).contains("[1, 1, 256] is not one number"));
    assert!(through(|_, w| w.detach().sum_all()).contains("depends on no parameter"));
    let counted = through(|g, w| (w * g.input("x", F32, (g.count("rows", 2), 1, 1))).sum_all());
    assert!(counted.contains("depends on a count"), "{counted}");
}

#[test]
fn pruning_keeps_what_reaches_an_output_or_state() {
    let g = Builder::new();
    let x = g.input("x", F32, [2]);
    x.sin().cos();
    g.variable("v", [2]).assign(x.exp());
    g.output("y", x.tanh());
    let kept: Vec<_> = g.finish().unwrap().pruned().nodes().iter().map(|node| node.op.name()).collect();
    assert_eq!(kept, ["exp", "assign", "tanh"]);
}
