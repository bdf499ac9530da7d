//! Receives and parses a request's body, within limits on its size, its shape and its time.

use axum::extract::Request;
use futures_util::StreamExt;
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::Shared;
use crate::caller::Caller;
use crate::fields::Fields;
use crate::{Kind, Result};

/// The deepest that lists and objects may nest.
const MAX_DEPTH: usize = 100;
/// The most values. Each takes about a hundred bytes once it is parsed, however few it took in the text.
const MAX_VALUES: usize = 1 << 21;
/// The most lists and objects among them. Even a short one takes room for four values.
const MAX_CONTAINERS: usize = 1 << 18;

/// A body, and its share of the memory for all of them.
pub struct Body {
    bytes: Vec<u8>,
    share: OwnedSemaphorePermit,
    caller: Caller,
}

pub async fn receive(request: Request, shared: &Shared) -> Result<Body> {
    let (limit, patience) = (shared.limits.body, shared.limits.patience);
    let take = |bytes: usize| {
        let share = shared.body_bytes.clone().try_acquire_many_owned(bytes as u32);
        share.map_err(|_| Kind::Busy.error("too many large requests are arriving at once; try again"))
    };
    let caller = request.extensions().get().copied().unwrap_or_default();
    let (mut chunks, mut len) = (request.into_body().into_data_stream(), 0);
    let mut body = take(0).map(|share| (Vec::new(), share));
    // A body that is refused is still read to its end, or many clients would see only a broken connection.
    let read = timeout(patience, async {
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| Kind::Invalid.error(format!("the body is broken: {error}")))?;
            len += chunk.len();
            if len > limit {
                body = Err(Kind::BodyTooLarge
                    .error(format!("the body is over {limit} bytes; --max-body raises that")));
            }
            if let Ok((bytes, share)) = &mut body {
                match take(chunk.len()) {
                    Ok(more) => {
                        share.merge(more);
                        bytes.extend_from_slice(&chunk);
                    }
                    Err(error) => body = Err(error),
                }
            }
        }
        Ok(())
    });
    let late =
        || Kind::TooSlow.error(format!("the body took over {} seconds to arrive", patience.as_secs_f32()));
    let read = read.await.unwrap_or_else(|_| Err(late()));
    let (bytes, share) = body?;
    read.map(|()| Body { bytes, share, caller })
}

impl Body {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Its bytes, and the share of memory that whoever keeps those must keep too.
    pub fn into_parts(self) -> (Vec<u8>, OwnedSemaphorePermit) {
        (self.bytes, self.share)
    }

    /// The content type is not checked, since curl's default is another.
    pub fn parse(&self) -> Result<Fields> {
        let bytes = self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes);
        let text = str::from_utf8(bytes)
            .map_err(|error| Kind::Invalid.error(format!("the body is not UTF-8: {error}")))?;
        check_shape(bytes)?;
        match serde_json::from_str(text) {
            Ok(Value::Object(map)) => Ok(Fields::root(map).sent_by(self.caller)),
            Ok(_) => Err(Kind::Invalid.error("the body must be a JSON object")),
            Err(error) => Err(Kind::Invalid.error(format!("the body is not valid JSON: {error}"))),
        }
    }
}

fn check_shape(json: &[u8]) -> Result<()> {
    let (mut bytes, mut is_in_string) = (json.iter(), false);
    let (mut depth, mut values, mut containers) = (0_usize, 0, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            _ if is_in_string => continue,
            b'[' | b'{' => (depth, values, containers) = (depth + 1, values + 1, containers + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(Kind::Invalid.error(format!("the body nests more than {MAX_DEPTH} deep")));
        }
        if values > MAX_VALUES {
            return Err(Kind::BodyTooLarge.error(format!("the body has more than {MAX_VALUES} values")));
        }
        if containers > MAX_CONTAINERS {
            let excess = format!("the body has more than {MAX_CONTAINERS} lists and objects");
            return Err(Kind::BodyTooLarge.error(excess));
        }
    }
    Ok(())
}
