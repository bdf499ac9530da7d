//! Unrolls loops in a shader's text, since WGSL has no way to ask for that.

/// Repeats the body of each `for (var name = 0u; name < bound; name++)`, with `name` as a constant. The loop must end
/// at its own indentation, and have no `break` or `continue`.
pub fn unroll(code: &str, bound: &str, turns: usize) -> String {
    let (mut lines, mut unrolled) = (code.lines(), String::new());
    while let Some(line) = lines.next() {
        let Some((indentation, name)) = head(line, bound) else {
            unrolled.extend([line, "\n"]);
            continue;
        };
        let end = format!("{indentation}}}");
        let body = Vec::from_iter(lines.by_ref().take_while(|&line| line != end)).join("\n");
        unrolled.extend(
            (0..turns).map(|turn| format!("{indentation}{{ const {name} = {turn}u;\n{body}\n{end}\n")),
        );
    }
    unrolled
}

/// The indentation and the variable, if the line starts such a loop.
fn head<'a>(line: &'a str, bound: &str) -> Option<(&'a str, &'a str)> {
    let (indentation, rest) = line.split_once("for (var ")?;
    let (name, rest) = rest.split_once(' ')?;
    (rest == format!("= 0u; {name} < {bound}; {name}++) {{")).then_some((indentation, name))
}

#[test]
fn only_loops_to_the_bound_are_unrolled() {
    let code = "for (var i = 0u; i < M; i++) {\n  for (var j = 0u; j < N; j++) {\n    f(i, j);\n  }\n}\n";
    let inner = "  { const j = 0u;\n    f(i, j);\n  }\n  { const j = 1u;\n    f(i, j);\n  }\n";
    assert_eq!(unroll(code, "N", 2), format!("for (var i = 0u; i < M; i++) {{\n{inner}}}\n"));
    assert_eq!(unroll(&unroll(code, "M", 1), "N", 2), format!("{{ const i = 0u;\n{inner}}}\n"));
}
