//! The flags that say where the server listens, and for whom.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use kvern_base::log;
use kvern_server::{Access, Limits, Network, Server, Tls};

use crate::flags::values::real;
use crate::input;
use crate::outcome::{Failure, Result};

#[derive(Args)]
#[command(next_help_heading = "Network")]
pub struct NetworkFlags {
    /// The address to listen on; 0.0.0.0 is all
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1")]
    host: String,
    /// The port; 0 takes a free one
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    port: u16,
    /// A key that requests must have; commas separate several
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    api_key: Vec<String>,
    /// A file with a key on each line; # starts a comment line
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// A web origin whose pages may call the server, or *; repeatable
    #[arg(long, alias = "cors-origins", value_name = "ORIGIN", value_delimiter = ',')]
    allow_origin: Vec<String>,
    /// Another name for a server on loopback, or *; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', hide = true)]
    allow_host: Vec<String>,
    /// A path that comes before every route
    #[arg(long, value_name = "PATH", value_parser = prefix, hide = true)]
    api_prefix: Option<String>,
    /// Speak HTTPS, with the certificate in this PEM file
    #[arg(long, value_name = "FILE", requires = "ssl_key_file", hide = true)]
    ssl_cert_file: Option<PathBuf>,
    /// The private key of that certificate
    #[arg(long, value_name = "FILE", requires = "ssl_cert_file", hide = true)]
    ssl_key_file: Option<PathBuf>,
    /// The largest body of a request
    #[arg(long, value_name = "MIB", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=1024), hide = true)]
    max_body: u16,
    /// How long a client may stall [-to]
    #[arg(long, alias = "to", value_name = "SECONDS", value_parser = interval, default_value = "30", hide = true)]
    timeout: Duration,
    /// The longest silence in a stream
    #[arg(long, value_name = "SECONDS", value_parser = ping_interval, default_value = "10", hide = true)]
    sse_ping_interval: Duration,
    /// How long answers may go on after SIGTERM
    #[arg(long, value_name = "SECONDS", value_parser = |text: &str| seconds(text, 0.0), default_value = "5", hide = true)]
    drain_timeout: Duration,
}

/// With a slash before each of its parts, and none after.
fn prefix(text: &str) -> std::result::Result<String, &'static str> {
    let parts = text.split('/').filter(|part| !part.is_empty());
    let is_plain = |part: &str| {
        !matches!(part, "." | "..")
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._~".contains(letter))
    };
    match parts.clone().all(is_plain) {
        true => Ok(parts.flat_map(|part| ["/", part]).collect()),
        false => Err("expected a path such as /llm, of letters, digits and -._~"),
    }
}

fn interval(text: &str) -> std::result::Result<Duration, String> {
    seconds(text, 0.01)
}

/// llama.cpp's -1 turns the pings off.
fn ping_interval(text: &str) -> std::result::Result<Duration, String> {
    interval(if matches!(text, "-1" | "0") { "1e6" } else { text })
}

fn seconds(text: &str, least: f32) -> std::result::Result<Duration, String> {
    real(text, least..=1e6, &format!("seconds, from {least} to a million")).map(Duration::from_secs_f32)
}

impl NetworkFlags {
    pub fn listen(&self) -> Result<Server> {
        let access =
            Access { keys: self.keys()?, origins: self.allow_origin.clone(), hosts: self.allow_host.clone() };
        let limits = Limits {
            body: usize::from(self.max_body) << 20,
            patience: self.timeout,
            keep_alive: self.sse_ping_interval,
            drain: self.drain_timeout,
        };
        let (host, port) = (self.host.trim_matches(['[', ']']), self.port);
        let network =
            Network { access, limits, prefix: self.api_prefix.clone().unwrap_or_default(), tls: self.tls()? };
        Server::bind((host, port), network).map_err(|error| {
            Failure::Failed(format!("cannot listen on port {port} of {host}: {error}; see --host and --port"))
        })
    }

    fn tls(&self) -> Result<Option<Tls>> {
        let (Some(certificate), Some(key)) = (&self.ssl_cert_file, &self.ssl_key_file) else {
            return Ok(None);
        };
        let tls = Tls::new(&input::read_file(certificate)?, &input::read_file(key)?);
        let files = format!("{} and {}", certificate.display(), key.display());
        tls.map(Some).map_err(|error| Failure::Failed(format!("cannot use {files} for TLS: {error}")))
    }

    fn keys(&self) -> Result<Vec<String>> {
        let file = self.api_key_file.as_deref().map(input::read_lines).transpose()?;
        let lines = file.iter().flat_map(|text| text.lines()).map(str::trim).zip(1..);
        let listed = lines.filter(|(line, _)| !line.starts_with('#')).map(|(key, line)| (key, Some(line)));
        let given = self.api_key.iter().map(|key| (key.trim(), None));
        let mut keys = Vec::new();
        for (key, line) in given.chain(listed).filter(|(key, _)| !key.is_empty()) {
            if key.contains(char::is_whitespace) {
                // The message must not show the key.
                let place = line.zip(self.api_key_file.as_ref());
                let place = place.map(|(line, path)| format!(" on line {line} of {}", path.display()));
                return Err(Failure::Usage(format!(
                    "an API key{} has white space inside",
                    place.unwrap_or_default()
                )));
            }
            keys.push(key.to_owned());
        }
        // An unset variable in a script must not leave the server open.
        if keys.is_empty() && (file.is_some() || !self.api_key.is_empty()) {
            return Err(Failure::Usage("an API key was asked for, but it is empty".into()));
        }
        let is_empty = |name: &&str| env::var_os(name).is_some_and(|value| value.is_empty());
        if let Some(name) = ["LLAMA_API_KEY", "LLAMA_ARG_API_KEY_FILE"].into_iter().find(is_empty)
            && keys.is_empty()
        {
            log::warn!("{name} is empty, so requests need no key");
        }
        Ok(keys)
    }
}
