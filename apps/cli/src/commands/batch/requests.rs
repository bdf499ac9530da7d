//! The lines of a batch's input: `{"custom_id", "method", "url", "body"}`.

use std::collections::HashMap;

use kvern_server::Batch;
use serde_json::Value;

pub struct Line<'t> {
    /// Counted from 1.
    pub number: usize,
    /// Names the request and the model, so that a later run knows whether a result is for this.
    pub id: String,
    pub custom_id: Option<String>,
    pub route: &'static str,
    /// Why it cannot be sent, if so.
    pub fault: Option<String>,
    /// It is parsed again in its turn, since as JSON all lines would take many times the memory.
    text: &'t str,
}

impl Line<'_> {
    /// A result is one line, so it asks for no stream.
    pub fn body(&self) -> Value {
        let mut request: Value = serde_json::from_str(self.text).expect("it was parsed before");
        request["body"]["stream"] = Value::Null;
        request["body"].take()
    }
}

/// Blank lines are left out.
pub fn read<'t>(text: &'t str, model: &str) -> Vec<Line<'t>> {
    let (mut lines, mut numbers_by_id) = (Vec::new(), HashMap::new());
    for (text, number) in text.lines().map(str::trim).zip(1..).filter(|(text, _)| !text.is_empty()) {
        let request = serde_json::from_str::<Value>(text);
        let custom_id =
            request.as_ref().ok().and_then(|request| request["custom_id"].as_str()).map(String::from);
        let route = match (&request, &custom_id) {
            (Err(error), _) => Err(format!("it is not JSON: {}", without_place(error))),
            (Ok(_), None) => Err("it must be an object whose custom_id is a string".into()),
            (Ok(request), Some(custom_id)) => match *numbers_by_id.entry(custom_id.clone()).or_insert(number)
            {
                first if first == number => route_of(request),
                first => Err(format!("its custom_id is that of line {first}")),
            },
        };
        let place = route.as_ref().map_or(number, |_| 0);
        let hash = blake3::hash(format!("{model}\n{place}\n{text}").as_bytes());
        let id = format!("batch_req_{}", &hash.to_hex()[..32]);
        lines.push(Line {
            number,
            id,
            custom_id,
            route: route.as_ref().map_or("", |route| route),
            fault: route.err(),
            text,
        });
    }
    lines
}

fn route_of(request: &Value) -> Result<&'static str, String> {
    if !request["method"].is_null() && request["method"] != "POST" {
        return Err("its method must be POST".into());
    }
    if !request["body"].is_object() {
        return Err("its body must be an object".into());
    }
    let route = Batch::ROUTES.into_iter().find(|route| request["url"] == *route);
    route.ok_or_else(|| format!("its url must be one of {}", Batch::ROUTES.join(", ")))
}

/// The parser sees each line as the first.
fn without_place(error: &serde_json::Error) -> String {
    error.to_string().replace(" at line 1 column ", " at column ")
}
