//! The lines of a batch's output: `{"id", "custom_id", "response": {"status_code", "request_id", "body"}, "error"}`.

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::requests::Line;
use crate::outcome::{Failure, Result, print};

/// How each line starts.
const OPENING: &[u8] = br#"{"id":"batch_req_"#;

pub struct Results {
    /// With `None` they go to standard output.
    file: Option<File>,
    /// The ids of the requests that an earlier run answered.
    answered: HashSet<String>,
    pub failures: usize,
}

/// What matters of a line from an earlier run.
#[derive(Deserialize)]
struct Earlier {
    id: String,
    custom_id: Value,
    error: Value,
}

impl Results {
    /// Keeps the answers that are in the file, and takes out its errors and any last line that a kill cut short. A file
    /// that holds anything else is refused, and left as it is.
    pub fn open(path: Option<&Path>, requests: &[Line]) -> Result<Self> {
        let mut results = Self { file: None, answered: HashSet::new(), failures: 0 };
        let Some(path) = path else { return Ok(results) };
        let open = || {
            let mut file = locked(path)?;
            if path.is_file() {
                let (answered, is_clean) = survey(path, requests)?;
                if !is_clean {
                    kvern_files::replace_file(path, |out| copy_answers(path, out))
                        .map_err(io::Error::other)?;
                    file = locked(path)?;
                }
                results.answered = answered;
            }
            Ok(Self { file: Some(file), ..results })
        };
        open()
            .map_err(|error: io::Error| Failure::Failed(format!("cannot add to {}: {error}", path.display())))
    }

    pub fn has(&self, request: &Line) -> bool {
        self.answered.contains(&request.id)
    }

    /// The result of a line that could not be sent.
    pub fn refuse(&mut self, request: &Line) -> Result {
        let message = format!("line {}: {}", request.number, request.fault.as_deref().unwrap_or_default());
        self.write(request, Value::Null, json!({ "code": "invalid_request", "message": message }))
    }

    pub fn add(&mut self, request: &Line, status: u16, reply: Value) -> Result {
        let error = (status != 200)
            .then(|| json!({ "code": reply["error"]["type"], "message": reply["error"]["message"] }));
        self.write(
            request,
            json!({ "status_code": status, "request_id": request.id, "body": reply }),
            error.into(),
        )
    }

    fn write(&mut self, Line { id, custom_id, .. }: &Line, response: Value, error: Value) -> Result {
        self.failures += usize::from(!error.is_null());
        let line = format!(
            "{}\n",
            json!({ "id": id, "custom_id": custom_id, "response": response, "error": error })
        );
        let Some(file) = &mut self.file else { return print(&line) };
        file.write_all(line.as_bytes())
            .map_err(|error| Failure::Failed(format!("cannot write a result: {error}")))
    }
}

/// Two runs at once would answer everything twice.
fn locked(path: &Path) -> io::Result<File> {
    let file = File::options().create(true).append(true).open(path)?;
    // On Windows a lock would keep this run from reading it too.
    match cfg!(unix).then(|| file.try_lock()) {
        Some(Err(TryLockError::WouldBlock)) => Err(io::Error::other("another run is writing to it")),
        _ => Ok(file),
    }
}

/// The ids that are answered, and whether the file holds nothing else.
fn survey(path: &Path, requests: &[Line]) -> io::Result<(HashSet<String>, bool)> {
    let wanted = HashSet::<_>::from_iter(requests.iter().map(|request| &request.id));
    let (mut answered, mut bytes) = (HashSet::new(), 0);
    for_each_answer(path, |Earlier { id, custom_id, .. }, line| {
        if !wanted.contains(&id) {
            return Err(io::Error::other(format!(
                "its answer for {custom_id} is to another request or from another model; delete that, or name another file"
            )));
        }
        answered.insert(id);
        bytes += line.len() as u64 + 1;
        Ok(())
    })?;
    Ok((answered, bytes == path.metadata()?.len()))
}

fn copy_answers(path: &Path, out: &mut impl Write) -> io::Result<()> {
    for_each_answer(path, |_, line| out.write_all(line).and_then(|()| out.write_all(b"\n")))
}

fn for_each_answer(path: &Path, mut visit: impl FnMut(Earlier, &[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut lines = BufReader::new(File::open(path)?).split(b'\n').zip(1..).peekable();
    while let Some((line, number)) = lines.next() {
        let line = line?;
        let is_cut =
            lines.peek().is_none() && line.iter().zip(OPENING).all(|(byte, expected)| byte == expected);
        match serde_json::from_slice::<Earlier>(&line) {
            Ok(earlier) if earlier.error.is_null() => visit(earlier, &line)?,
            Ok(Earlier { id, .. }) if id.starts_with("batch_req_") => {}
            Err(_) if is_cut || line.trim_ascii().is_empty() => {}
            _ => {
                return Err(io::Error::other(format!(
                    "line {number} is no result of a batch; name another file"
                )));
            }
        }
    }
    Ok(())
}
