//! The flags that say where the server listens, and for whom.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use kvern_server::{Access, Limits, Server};

use crate::flags::values::real;
use crate::input;
use crate::outcome::{Failure, Result};

#[derive(Args)]
#[command(next_help_heading = "Network")]
pub struct NetworkFlags {
    /// The address to listen on; 0.0.0.0 is all
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1", env = "LLAMA_ARG_HOST", hide_env = true)]
    host: String,
    /// The port; 0 takes a free one
    #[arg(long, value_name = "PORT", default_value_t = 8080, env = "LLAMA_ARG_PORT", hide_env = true)]
    port: u16,
    /// A key that requests must have; commas separate several
    #[arg(long, value_name = "KEY", value_delimiter = ',', env = "LLAMA_API_KEY", hide_env = true)]
    api_key: Vec<String>,
    /// A file with a key on each line
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// A web origin whose pages may call the server, or *; repeatable
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    allow_origin: Vec<String>,
    /// Another name for a server on loopback, or *; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// The largest body of a request
    #[arg(long, value_name = "MIB", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=1024), hide = true)]
    max_body: u16,
    /// How long a client may stall [-to]
    #[arg(long, alias = "to", value_name = "SECONDS", value_parser = interval, default_value = "30", hide = true)]
    timeout: Duration,
    /// The longest silence in a stream
    #[arg(long, value_name = "SECONDS", value_parser = interval, default_value = "10", hide = true)]
    sse_ping_interval: Duration,
    /// How long answers may go on after SIGTERM
    #[arg(long, value_name = "SECONDS", value_parser = |text: &str| seconds(text, 0.0), default_value = "5", hide = true)]
    drain_timeout: Duration,
}

fn interval(text: &str) -> std::result::Result<Duration, String> {
    seconds(text, 0.01)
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
        Server::bind((host, port), access, limits).map_err(|error| {
            Failure::Failed(format!("cannot listen on port {port} of {host}: {error}; see --host and --port"))
        })
    }

    fn keys(&self) -> Result<Vec<String>> {
        let file = self.api_key_file.as_deref().map(input::read_file).transpose()?;
        let given = self.api_key.iter().map(String::as_str).chain(file.iter().flat_map(|text| text.lines()));
        let keys: Vec<_> = given.map(str::trim).filter(|key| !key.is_empty()).map(String::from).collect();
        // An unset variable in a script must not leave the server open.
        if keys.is_empty() && (file.is_some() || !self.api_key.is_empty()) {
            return Err(Failure::Usage("an API key was asked for, but it is empty".into()));
        }
        Ok(keys)
    }
}
