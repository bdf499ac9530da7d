//! The hub's HTTP interface: a repository's list of files, their contents, and retries.

use std::fmt::Display;
use std::thread;
use std::time::Duration;

use kvern_base::log;
use kvern_files::stays_inside;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};
use url::Url;

use crate::Hub;
use crate::error::{Fault, LISTING};
use crate::name::is_digest;

const RETRIES: u32 = 4;
/// The hub counts requests over five minutes.
const MAX_RETRY_WAIT: Duration = Duration::from_secs(301);
/// How long a connection may be silent.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long a request may take when the cache can stand in for its answer.
const BRIEF_PATIENCE: Duration = Duration::from_secs(3);
const MAX_REDIRECTS: usize = 10;
/// Over all the pages.
const MAX_LISTING_BYTES: u64 = 128 << 20;
/// The hub lists 1,000 files a page.
const MAX_PAGES: usize = 200;

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

/// The files of a repository's main branch.
pub(crate) struct Listing {
    pub commit: String,
    pub files: Vec<RemoteFile>,
}

#[derive(Deserialize)]
pub(crate) struct RemoteFile {
    #[serde(rename = "type")]
    kind: String,
    pub path: String,
    #[serde(default)]
    pub size: u64,
    oid: String,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

impl RemoteFile {
    /// The digest of the contents, which the hub gives for large files.
    pub fn sha256(&self) -> Option<&str> {
        self.lfs.as_ref().map(|large| large.oid.as_str())
    }

    /// The name of the file's blob. It comes from the server, so check it with [`is_digest`].
    pub fn digest(&self) -> &str {
        self.sha256().unwrap_or(&self.oid)
    }
}

pub(crate) struct Client<'a> {
    hub: &'a Hub,
    endpoint: &'a str,
    repository: &'a str,
    agent: Agent,
}

impl<'a> Client<'a> {
    pub fn new(hub: &'a Hub, repository: &'a str) -> Self {
        let config = Agent::config_builder()
            .tls_config(tls())
            .user_agent(concat!("kvern/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(PATIENCE / 4))
            .timeout_connect(Some(PATIENCE / 4))
            .timeout_per_read(Some(PATIENCE))
            .timeout_per_write(Some(PATIENCE));
        Self {
            hub,
            endpoint: hub.endpoint.trim_end_matches('/'),
            repository,
            agent: config.build().new_agent(),
        }
    }

    /// Lists the repository. Unless `insist` is set, it gives up at the first trouble.
    pub fn list(&self, insist: bool) -> Result<Listing, Fault> {
        if insist { self.retrying(|_| self.list_once(None)) } else { self.list_once(Some(BRIEF_PATIENCE)) }
    }

    fn list_once(&self, limit: Option<Duration>) -> Result<Listing, Fault> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }

        let api = format!("{}/api/models/{}", self.endpoint, self.repository);
        let mut room = MAX_LISTING_BYTES;
        let (Revision { sha: commit }, _) =
            self.get_json(&format!("{api}/revision/main"), limit, &mut room)?;
        if !is_digest(&commit) {
            return Err(Fault::BadAnswer(format!("{commit:?} is not a commit")));
        }
        let (mut files, mut query) = (Vec::new(), "recursive=true".to_owned());
        for _ in 0..MAX_PAGES {
            let (page, next): (Vec<RemoteFile>, _) =
                self.get_json(&format!("{api}/tree/{commit}?{query}"), limit, &mut room)?;
            files.extend(page.into_iter().filter(|file| file.kind == "file" && stays_inside(&file.path)));
            let Some(next) = next else { return Ok(Listing { commit, files }) };
            query = next;
        }
        Err(Fault::BadAnswer(format!("{LISTING} has more than {MAX_PAGES} pages")))
    }

    /// An answer, and the query of its next page. The rest of that link is ignored: a mirror's may name
    /// another host.
    fn get_json<T: DeserializeOwned>(
        &self,
        url: &str,
        limit: Option<Duration>,
        room: &mut u64,
    ) -> Result<(T, Option<String>), Fault> {
        let mut response = self.get(url, LISTING, None, limit)?;
        let next = header(&response, "link").and_then(|links| {
            let link = links.split('<').find(|link| link.contains("rel=\"next\""))?;
            Some(link.split_once('>')?.0.split_once('?')?.1.to_owned())
        });
        let body =
            response.body_mut().with_config().limit(*room).read_to_vec().map_err(|error| match error {
                ureq::Error::BodyExceedsLimit(_) => {
                    Fault::BadAnswer(format!("{LISTING} is longer than {} MiB", MAX_LISTING_BYTES >> 20))
                }
                error => self.trouble(LISTING, error),
            })?;
        *room -= body.len() as u64;
        let answer = serde_json::from_slice(&body);
        Ok((answer.map_err(|error| Fault::BadAnswer(format!("{LISTING}: {error}")))?, next))
    }

    /// Asks for a file from `offset` on. Returns the offset that the server starts at, and the bytes.
    pub fn open(&self, commit: &str, file: &RemoteFile, offset: u64) -> Result<(u64, Body), Fault> {
        let path = utf8_percent_encode(&file.path, ESCAPED_IN_PATHS);
        let url = format!("{}/{}/resolve/{commit}/{path}", self.endpoint, self.repository);
        // The hub's store is reported to serve its largest files only to a request with a range.
        let response = self.get(&url, &file.path, Some(offset), None)?;
        if response.status() != 206 {
            return Ok((0, response.into_body()));
        }
        match header(&response, "content-range") {
            Some(range) if range.starts_with(&format!("bytes {offset}-")) => {
                Ok((offset, response.into_body()))
            }
            _ => Err(Fault::BadAnswer(format!("it sent another part of {} than was asked for", file.path))),
        }
    }

    fn get(
        &self,
        url: &str,
        what: &str,
        offset: Option<u64>,
        limit: Option<Duration>,
    ) -> Result<Response<Body>, Fault> {
        let response = self.follow(url, offset, limit).map_err(|error| match error {
            // With no network, a mistyped path must not cost a round of retries.
            _ if what == LISTING && !is_dropped_connection(&error) => {
                Fault::Unreachable { endpoint: self.endpoint.into(), cause: error.to_string() }
            }
            _ => self.trouble(what, error),
        })?;
        let (status, code) = (response.status(), header(&response, "x-error-code"));
        Err(match status.as_u16() {
            200 | 206 => return Ok(response),
            408 | 429 | 500.. => Fault::Network {
                what: what.into(),
                endpoint: self.endpoint.into(),
                cause: format!("status {status}"),
                retry_after: requested_wait(&response),
            },
            _ if code == Some("GatedRepo") => self.gated(),
            // The hub answers a stranger with 401, so as not to tell which private repositories exist.
            status @ (401 | 404) if what == LISTING && (status == 404 || self.hub.token.is_none()) => {
                Fault::NoRepository
            }
            status => Fault::Refused { what: what.into(), status },
        })
    }

    /// Follows redirects. ureq would, but it hands the token to any port of the same host.
    fn follow(
        &self,
        url: &str,
        offset: Option<u64>,
        limit: Option<Duration>,
    ) -> Result<Response<Body>, ureq::Error> {
        let bad_address = |error: url::ParseError| ureq::Error::BadUri(error.to_string());
        let endpoint = Url::parse(self.endpoint).map_err(bad_address)?;
        let mut url = Url::parse(url).map_err(bad_address)?;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.agent.get(url.as_str()).config().timeout_global(limit).build();
            if let Some(token) = self.hub.token.as_ref().filter(|_| is_own(&endpoint, &url)) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if let Some(offset) = offset {
                request = request.header("range", format!("bytes={offset}-"));
            }
            let response = request.call()?;
            match header(&response, "location").filter(|_| response.status().is_redirection()) {
                Some(location) => url = url.join(location).map_err(bad_address)?,
                None => return Ok(response),
            }
        }
        Err(ureq::Error::TooManyRedirects)
    }

    pub fn gated(&self) -> Fault {
        Fault::Gated(format!("{}/{}", self.endpoint, self.repository))
    }

    pub fn trouble(&self, what: &str, cause: impl Display) -> Fault {
        Fault::Network {
            what: what.into(),
            endpoint: self.endpoint.into(),
            cause: cause.to_string(),
            retry_after: None,
        }
    }

    /// Repeats `attempt` while the network fails. An attempt that sets its flag has got further, and the
    /// count of retries starts again.
    pub fn retrying<T>(&self, mut attempt: impl FnMut(&mut bool) -> Result<T, Fault>) -> Result<T, Fault> {
        let mut retries = 0;
        loop {
            let mut advanced = false;
            let result = attempt(&mut advanced);
            retries = if advanced { 0 } else { retries };
            let Err(fault @ Fault::Network { retry_after, .. }) = &result else { return result };
            if retries == RETRIES {
                return result;
            }
            let wait = retry_after.unwrap_or(self.hub.retry_delay * (1 << retries)).min(MAX_RETRY_WAIT);
            log::warn!("{fault}; trying again in {wait:?}");
            thread::sleep(wait);
            retries += 1;
        }
    }
}

/// How long a busy server asks to be left alone. The hub says so in `RateLimit`, as `"api";r=0;t=25`: no
/// requests remain for 25 seconds, which it rounds.
fn requested_wait(response: &Response<Body>) -> Option<Duration> {
    let reset = |limit: &str| {
        let parameter = |name: &str| {
            let mut pairs = limit.split(';').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| key.trim() == name)?.1.trim().parse::<u64>().ok()
        };
        parameter("t").filter(|_| parameter("r") == Some(0)).map(|seconds| seconds.saturating_add(1))
    };
    let limits = header(response, "ratelimit").filter(|_| response.status() == 429);
    let seconds = limits.and_then(|limits| limits.split(',').filter_map(reset).max());
    seconds.or_else(|| header(response, "retry-after")?.parse().ok()).map(Duration::from_secs)
}

/// Whether `url` is at the hub's own host and port, or there over TLS.
fn is_own(endpoint: &Url, url: &Url) -> bool {
    let mut secure = endpoint.clone();
    url.origin() == endpoint.origin()
        || (secure.set_scheme("https").is_ok() && url.origin() == secure.origin())
}

fn is_dropped_connection(error: &ureq::Error) -> bool {
    use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(error, ureq::Error::Io(error)
        if matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof))
}

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

/// How connections are secured: with the system's roots of trust.
pub fn tls() -> TlsConfig {
    let builder = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    #[cfg(any(target_os = "macos", windows))]
    let builder = builder.provider(ureq::tls::TlsProvider::NativeTls);
    #[cfg(not(any(target_os = "macos", windows)))]
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and builds far quicker")]
    let builder = builder.unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    builder.build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hub_s_own_host_and_port_get_the_token() {
        let gets_token =
            |endpoint: &str, url: &str| is_own(&endpoint.parse().unwrap(), &url.parse().unwrap());
        assert!(gets_token("http://a.test", "http://A.test:80/x"));
        assert!(gets_token("http://a.test", "https://a.test/x"));
        assert!(gets_token("http://a.test:1", "https://a.test:1/x"));
        for other in ["http://a.test/x", "https://a.test:1/x", "https://b.test/x", "https://a.test@b.test/x"]
        {
            assert!(!gets_token("https://a.test", other), "{other}");
        }
    }
}
