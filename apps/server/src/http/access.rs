//! Who may use the server: API keys, and the checks that keep other sites' pages away from it.

use std::net::IpAddr;

use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::http::uri::Authority;
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use crate::caller::Caller;
use crate::{Kind, Result};

/// Names by which a machine and its containers reach it, and whose DNS no stranger controls.
const LOCAL_HOSTS: [&str; 4] = ["localhost", "docker.internal", "containers.internal", "lima.internal"];

/// Who may use a server.
#[derive(Clone, Default)]
pub struct Access {
    /// A request must have one of these, if there are any.
    pub keys: Vec<String>,
    /// Web pages from these origins may call it. `*` stands for any, and `localhost` for any on this machine.
    pub origins: Vec<String>,
    /// More names by which a server on loopback may be reached. `*` stands for any.
    pub hosts: Vec<String>,
}

/// Whether a path needs no API key. The page asks for one itself.
pub(super) fn is_public(path: &str) -> bool {
    matches!(path, "/" | "/health" | "/v1/health") || path.starts_with("/page/")
}

impl Access {
    pub(super) fn check_key(&self, headers: &HeaderMap) -> Result<Caller> {
        let bearer = text(headers, "authorization").and_then(|value| value.split_once(' '));
        let bearer =
            bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key.trim());
        // Digests are all one length, so the time taken tells nothing of a key's.
        let known = bearer.into_iter().chain(text(headers, "x-api-key")).map(Sha256::digest).find(|given| {
            let matches = self.keys.iter().map(|key| Sha256::digest(key)[..].ct_eq(&given[..]));
            matches.fold(Choice::from(0), |any, matches| any | matches).into()
        });
        let caller = known.map(|digest| Caller(digest.into())).or(self.keys.is_empty().then(Caller::default));
        let advice = "the API key is missing or wrong; send it as Authorization: Bearer KEY, or in X-Api-Key";
        caller.ok_or_else(|| Kind::Unauthenticated.error(advice))
    }

    /// The headers that let a page of another origin read the reply, if it is allowed to ask.
    pub(super) fn check_origin(&self, headers: &HeaderMap, is_on_loopback: bool) -> Result<HeaderMap> {
        let host = text(headers, "host");
        // A page can point its own name at 127.0.0.1, and would then be of the same origin.
        if let Some(host) = host.filter(|host| is_on_loopback && !self.allows_host(host)) {
            let advice = format!("the host {host:.100} is not this machine's; --allow-host allows it");
            return Err(Kind::Forbidden.error(advice));
        }
        let Some(origin) = headers.get(header::ORIGIN) else { return Ok(HeaderMap::new()) };
        let name = origin.to_str().unwrap_or_default();
        if !self.allows_origin(name, host) {
            let advice =
                format!("pages from {name:.100} may not use this server; --allow-origin allows them");
            return Err(Kind::Forbidden.error(advice));
        }
        let asked = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS);
        let fixed = [
            (header::VARY, "Origin"),
            (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"),
            (header::ACCESS_CONTROL_MAX_AGE, "600"),
        ];
        Ok((fixed.map(|(name, value)| (name, HeaderValue::from_static(value))).into_iter())
            .chain([(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone())])
            .chain(asked.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked.clone())))
            .collect())
    }

    fn allows_host(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host().trim_end_matches('.').to_ascii_lowercase();
        let is_within = |domain: &&str| {
            name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || LOCAL_HOSTS.iter().any(is_within)
            || lists(&self.hosts, &name)
            || lists(&self.hosts, host)
    }

    fn allows_origin(&self, origin: &str, host: Option<&str>) -> bool {
        let is_native = match origin.split_once("://") {
            // Tauri's apps have this origin on Windows.
            Some(("http" | "https", site)) => {
                site == "tauri.localhost" || host.is_some_and(|host| host.eq_ignore_ascii_case(site))
            }
            // Only an installed program has a scheme of its own.
            Some(_) => true,
            // Any page can make its origin `null`.
            None => false,
        };
        let site = origin.split_once("://").and_then(|(_, site)| site.parse::<Authority>().ok());
        let is_local = site.is_some_and(|site| matches!(site.host(), "localhost" | "127.0.0.1" | "[::1]"));
        is_native || lists(&self.origins, origin) || is_local && lists(&self.origins, "localhost")
    }
}

fn lists(list: &[String], name: &str) -> bool {
    list.iter().any(|listed| listed == "*" || listed.trim_end_matches('/').eq_ignore_ascii_case(name))
}

fn text<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or_default())
}
