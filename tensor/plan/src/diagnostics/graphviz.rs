//! A graph in Graphviz's DOT language.

use std::collections::BTreeMap;

use kvern_graph::{Graph, Origin, ValueId};

use super::label;

/// Draws each value that is in use as a box, with an arrow from each source of the node that computes it.
/// An arrow has a label where the node sees its source through a view.
pub fn graphviz(graph: &Graph) -> String {
    let mut makers: BTreeMap<ValueId, Option<&str>> =
        graph.outputs().iter().map(|&(_, id)| (id, None)).collect();
    let mut arrows = String::new();
    for node in graph.nodes() {
        makers.extend(node.outputs.iter().map(|&result| (result, Some(node.op.name()))));
        for source in &node.inputs {
            makers.entry(source.value).or_default();
            let view =
                if graph.is_whole(source) { "" } else { &format!(" [label=\"{}\"]", escape(&source.shape)) };
            arrows.extend(
                node.outputs.iter().map(|result| format!("  v{} -> v{}{view};\n", source.value.0, result.0)),
            );
        }
    }
    let boxes: String = makers.into_iter().map(|(id, op)| draw(graph, id, op)).collect();
    format!("digraph kvern {{\n  node [shape=box, style=filled];\n{boxes}{arrows}}}\n")
}

fn draw(graph: &Graph, id: ValueId, op: Option<&str>) -> String {
    let value = &graph[id];
    let (origin, colour) = match value.origin {
        Origin::Input => ("input", "lightblue"),
        Origin::Weight => ("weight", "lightgrey"),
        Origin::Constant(_) => ("constant", "lightgrey"),
        Origin::State { .. } => ("state", "khaki"),
        Origin::Computed => ("computed", if graph.is_output(id) { "palegreen" } else { "white" }),
    };
    let outputs = graph.outputs().iter().filter(|&&(_, output)| output == id);
    let mut lines =
        vec![op.unwrap_or(origin).into(), label(graph, id), format!("{} {}", value.dtype, value.shape)];
    lines.extend(outputs.map(|(name, _)| format!("output {name}")));
    format!("  v{} [label=\"{}\", fillcolor={colour}];\n", id.0, escape(&lines.join("\n")))
}

fn escape(text: &impl ToString) -> String {
    text.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}
