//! The settings for reaching the hub, its cache and Ollama's store.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

/// Where Ollama keeps its models when it runs as a service on Linux.
const OLLAMA_SERVICE: &str = "/usr/share/ollama/.ollama/models";

/// Where the hub is, and where its files are kept.
#[derive(Clone)]
pub struct Hub {
    /// The hub's address.
    pub endpoint: String,
    /// The cache's folder, unless the user has no home folder and has named none.
    pub cache: Option<PathBuf>,
    /// The folders in which Ollama may keep its models.
    pub ollama: Vec<PathBuf>,
    /// The access token, which is sent only to the endpoint's host and port.
    pub token: Option<String>,
    /// Whether to use only the cache.
    pub offline: bool,
    /// The wait before the first retry. It doubles with each one.
    pub retry_delay: Duration,
}

impl Hub {
    /// The settings that Python's `huggingface_hub` and Ollama would use.
    pub fn from_env() -> Self {
        Self::from_variables(|name| env::var_os(name).map(PathBuf::from), env::home_dir())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<PathBuf>, user_home: Option<PathBuf>) -> Self {
        let set = |name| variable(name).filter(|value| !value.as_os_str().is_empty());
        let text = |name| Some(set(name)?.to_str()?.trim().to_owned());
        let path = |name| {
            set(name).map(|path| match (path.strip_prefix("~"), &user_home) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => path,
            })
        };
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(user_home.as_ref()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
        let in_home = |name| Some(home.as_ref()?.join(name));
        let saved_token =
            || std::fs::read_to_string(path("HF_TOKEN_PATH").or_else(|| in_home("token"))?).ok();
        let token = text("HF_TOKEN").or_else(saved_token).map(|token| token.trim().to_owned());
        let is_true = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        let usual_stores =
            || user_home.iter().map(|home| home.join(".ollama/models")).chain([OLLAMA_SERVICE.into()]);
        Self {
            ollama: path("OLLAMA_MODELS").map_or_else(|| usual_stores().collect(), |store| vec![store]),
            endpoint: text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            cache: path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).or_else(|| in_home("hub")),
            token: token.filter(|token| !token.is_empty()),
            offline: text("HF_HUB_OFFLINE").is_some_and(is_true),
            retry_delay: Duration::from_secs(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hub(variables: &[(&str, &str)]) -> Hub {
        let variable = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        Hub::from_variables(variable, Some("/nowhere".into()))
    }

    #[test]
    fn the_most_specific_variable_places_the_cache() {
        let variables =
            [("HF_HUB_CACHE", "/a"), ("HF_HOME", "~/b"), ("XDG_CACHE_HOME", "/c"), ("HF_HOME", "")];
        let expected = ["/a", "/nowhere/b/hub", "/c/huggingface/hub", "/nowhere/.cache/huggingface/hub"];
        for (skipped, expected) in expected.into_iter().enumerate() {
            assert_eq!(hub(&variables[skipped..]).cache, Some(expected.into()));
        }
    }

    #[test]
    fn the_token_comes_from_the_variable_or_else_the_file() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("token"), "saved\r\n").unwrap();
        let home = ("HF_HOME", folder.path().to_str().unwrap());
        assert_eq!(hub(&[home]).token.as_deref(), Some("saved"));
        assert_eq!(hub(&[home, ("HF_TOKEN", "given")]).token.as_deref(), Some("given"));
        assert_eq!(hub(&[]).token, None);
    }

    #[test]
    fn offline_and_the_endpoint_are_read() {
        assert!(hub(&[("HF_HUB_OFFLINE", "True")]).offline);
        assert!(!hub(&[("HF_HUB_OFFLINE", "0")]).offline);
        assert_eq!(hub(&[("HF_ENDPOINT", "https://mirror.test")]).endpoint, "https://mirror.test");
    }
}
