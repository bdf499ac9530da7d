//! The ops in which a thread computes one element of the result, by itself.

use kvern_graph::{Activation, Binary, GELU_TANH, Graph, Node, Op, Unary, View, Window};

use super::THREADS;
use crate::launch::Launch;
use crate::len::Len;

pub fn launch(graph: &Graph, node: &Node) -> Launch {
    let (inputs, shape) = (&node.inputs, &graph[node.output()].shape);
    let each = each(graph, node).len("width", shape.columns());
    let gives = |launch: Launch, expression: &str| {
        launch.code(&format!("fn element(index: u32) -> Result {{ return Result({expression}); }}"))
    };
    let function = |each: Launch, code: &str| {
        let applied = if inputs.len() == 1 { "apply(x(index), 0.0)" } else { "apply(x(index), y(index))" };
        gives(each.code(code).reads(&["x", "y"], inputs), applied)
    };
    let picking = |each: Launch, expression: &str| {
        let (_, limit) = node.picks().expect("the op picks");
        let pick = "fn pick(index: u32) -> u32 { return min(u32(indices(index)), limit() - 1u); }";
        gives(each.reads(&["x", "indices"], inputs).len("limit", limit).code(pick), expression)
    };
    match node.op {
        Op::Copy => gives(each.reads(&["x"], inputs), "x(index)"),
        Op::Assign => gives(each.reads(&["x"], &inputs[1..]), "x(index)"),
        Op::Fill(value) => gives(each.number("value", value), "value()"),
        Op::Iota => gives(each, "index"),
        Op::Scale(factor) => {
            gives(each.reads(&["x"], inputs).number("factor", factor), "x(index) * factor()")
        }
        Op::Unary(kind) => function(each, &applying(&unary(kind))),
        Op::Binary(kind) => function(each, &applying(binary(kind))),
        Op::Glu(activation) => function(each, &glu(activation)),
        Op::Select => gives(
            each.reads(&["a", "mask", "b"], inputs),
            "select(b(index), a(index), rank(mask(index)) != rank(0.0))",
        ),
        Op::Gather => picking(each, "x(pick(index / width()) * width() + index % width())"),
        Op::Take => picking(each, "x(index / width() * limit() + pick(index))"),
        Op::Concat { axis } => concat(each, inputs, axis),
        Op::ScatterAdd => {
            let each = each.code(wgsl!("general/scatter_add")).len("added", &inputs[1].shape);
            each.reads(&["base", "indices", "rows"], inputs)
        }
        Op::Spread { .. } => each
            .code(wgsl!("general/spread"))
            .len("added", inputs[0].shape.columns())
            .reads(&["x", "indices"], inputs),
        Op::Im2col(window) | Op::Col2im(window) | Op::Pool(_, window) | Op::Unpool(window) => {
            let each = windows(each, window).reads(&["x", "pooled"], [&inputs[0], &inputs[inputs.len() - 1]]);
            gives(each, &format!("{}(index)", node.op.name()))
        }
        op => unreachable!("{} has a kernel of its own, or is decomposed", op.name()),
    }
}

/// A launch that lacks only the function `element`.
pub fn each(graph: &Graph, node: &Node) -> Launch {
    Launch::new(THREADS, wgsl!("general/each", "common/items"))
        .writes(node.output())
        .spread_over(&graph[node.output()].shape)
}

/// The function `apply`, which takes a gate and what that multiplies.
pub fn glu(activation: Activation) -> String {
    applying(&format!("{} * y", unary(activation.into())))
}

fn applying(expression: &str) -> String {
    format!("{}fn apply(x: f32, y: f32) -> f32 {{ return {expression}; }}", wgsl!("common/functions"))
}

fn unary(function: Unary) -> String {
    let expression = match function {
        Unary::Abs => "abs(x)",
        Unary::Sign => "select(sign(x), x, is_nan(x))",
        Unary::Floor => "floor(x)",
        Unary::Sqrt => "sqrt(x)",
        Unary::Rsqrt => "inverseSqrt(x)",
        Unary::Exp => "exp(x)",
        Unary::Log => "log(x)",
        Unary::Sin => "sine_and_cosine(x).x",
        Unary::Cos => "sine_and_cosine(x).y",
        Unary::Tanh => "safe_tanh(x)",
        Unary::Erf => "erf(x)",
        Unary::Sigmoid => "gated(1.0, x)",
        Unary::Softplus => "softplus(x)",
        Unary::Relu => "larger(x, 0.0)",
        Unary::Silu => "gated(x, x)",
        Unary::Gelu => "gelu(x)",
        Unary::GeluTanh => {
            return format!("gated(x, 2.0 * x * ({} + {} * x * x))", GELU_TANH[0], GELU_TANH[1]);
        }
        Unary::Detach => "x",
    };
    expression.into()
}

fn binary(function: Binary) -> &'static str {
    match function {
        Binary::Add => "x + y",
        Binary::Sub => "x - y",
        Binary::Mul => "x * y",
        Binary::Div => "x / y",
        Binary::Pow => "power(x, y)",
        Binary::Max => "larger(x, y)",
        Binary::Min => "smaller(x, y)",
        Binary::Less => "f32(x < y)",
        Binary::Equal => "f32(x == y)",
    }
}

fn concat(each: Launch, parts: &[View], axis: usize) -> Launch {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    let lens: Vec<String> =
        parts.iter().map(|part| format!("({})", Len::from(&part.shape[axis..]).wgsl())).collect();
    let tests = lens.iter().zip(NAMES).map(|(len, name)| {
        format!("if inner < {len} {{ return {name}(index / whole * {len} + inner); }}\ninner -= {len};\n")
    });
    let (whole, tests) = (lens.join(" + "), tests.collect::<String>());
    let body = format!("let whole = {whole};\nvar inner = index % whole;\n{tests}return 0.0;");
    each.reads(&NAMES, parts).code(&format!("fn element(index: u32) -> f32 {{\n{body}\n}}"))
}

fn windows(each: Launch, window: Window) -> Launch {
    let names = ["PLANE", "SIZE", "POSITIONS", "STRIDE", "PADDING", "DILATION"];
    let pairs = [window.plane, window.size, window.positions].into_iter().chain(window.steps());
    let declare =
        |each: Launch, ([y, x], name): ([usize; 2], &str)| each.constant(name, format!("vec2u({y}, {x})"));
    pairs.zip(names).fold(each.code(wgsl!("general/windows")), declare)
}
