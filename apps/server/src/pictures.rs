//! The picture in a part of a message: its data, or an address on a host that the operator has allowed.

use std::cell::Cell;
use std::io::Read;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, PAD};
use kvern_runtime::Image;
use url::Url;

use crate::Result;
use crate::fields::{Field, Fields};
use crate::service::Service;

/// How long all the downloads for one request may take.
const PATIENCE: Duration = Duration::from_secs(30);
/// How much they may bring.
const MAX_FETCHED_BYTES: usize = 128 << 20;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    PAD.with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Reads the pictures of one request.
pub struct Pictures {
    hosts: Vec<String>,
    deadline: Instant,
    fetched_bytes: Cell<usize>,
}

impl Pictures {
    /// `None` if the model cannot see.
    pub fn of(service: &Service) -> Option<Self> {
        let (hosts, deadline) = (service.policy.image_hosts.clone(), Instant::now() + PATIENCE);
        service.runtime().sees().then(|| Self { hosts, deadline, fetched_bytes: Cell::new(0) })
    }

    /// Reads a part of OpenAI's two protocols or of Anthropic's.
    pub fn read(&self, mut part: Fields) -> Result<Image> {
        let field = match part.take_any(&["source", "image_url"]) {
            Some(field) if field.value.is_string() => field,
            Some(field) => {
                let mut source = field.object()?;
                source.take("data").map_or_else(|| source.need("url"), Ok)?
            }
            None => {
                return Err(part.invalid("image_url", "the picture's data, as this server stores no files"));
            }
        };
        self.read_source(&field)
    }

    /// Reads base 64, a `data:` URL or an address.
    pub fn read_source(&self, field: &Field) -> Result<Image> {
        let text = field.value.as_str().ok_or_else(|| field.invalid("a string"))?;
        // Base 64 has no colon.
        let bytes = match text.split_once(':') {
            None => decode(field, text)?,
            Some(("data", rest)) => {
                decode(field, rest.split_once(";base64,").map_or(rest, |(_, data)| data))?
            }
            Some(_) => self.fetch(field, text)?,
        };
        Image::new(bytes).map_err(|error| field.error(format!("cannot be read: {error}")))
    }

    fn fetch(&self, field: &Field, address: &str) -> Result<Vec<u8>> {
        let is_allowed = |url: &Url| {
            let is_named = |name: &String| url.host_str().is_some_and(|host| host.eq_ignore_ascii_case(name));
            matches!(url.scheme(), "http" | "https") && self.hosts.iter().any(is_named)
        };
        let Some(url) = Url::parse(address).ok().filter(is_allowed) else {
            return Err(field.error("must hold the picture's data; a URL is fetched only from a host that --allow-image-host names"));
        };
        let failed = |cause: String| field.error(format!("cannot be fetched: {cause}"));
        // A redirect could lead to any host.
        let config = ureq::Agent::config_builder().tls_config(kvern_store::tls()).max_redirects(0);
        let agent = config
            .timeout_global(Some(self.deadline.saturating_duration_since(Instant::now())))
            .build()
            .new_agent();
        let response = agent.get(url.as_str()).call().map_err(|error| failed(error.to_string()))?;
        if !response.status().is_success() {
            return Err(failed(format!(
                "the status is {}, and redirects are not followed",
                response.status()
            )));
        }
        let (room, mut bytes) = (MAX_FETCHED_BYTES - self.fetched_bytes.get(), Vec::new());
        let mut body = response.into_body().into_reader().take(room as u64 + 1);
        if body.read_to_end(&mut bytes).map_err(|error| failed(error.to_string()))? > room {
            return Err(failed(format!(
                "the request's pictures come to over {} MiB",
                MAX_FETCHED_BYTES >> 20
            )));
        }
        self.fetched_bytes.update(|fetched| fetched + bytes.len());
        Ok(bytes)
    }
}

fn decode(field: &Field, data: &str) -> Result<Vec<u8>> {
    // The base64 command breaks its lines.
    let joined: String = data.split_ascii_whitespace().collect();
    BASE64.decode(joined).map_err(|error| field.error(format!("is not base 64: {error}")))
}
