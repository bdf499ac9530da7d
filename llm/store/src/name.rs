//! The names of repositories, commits and blobs on the hub.

use std::path::Path;

/// What may come before a name, as in the commands that the hub shows for Ollama.
const HOSTS: [&str; 4] = ["hf.co/", "huggingface.co/", "https://hf.co/", "https://huggingface.co/"];

/// `owner/name[:TAG]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Name<'a> {
    pub repository: &'a str,
    pub tag: Option<&'a str>,
}

impl<'a> Name<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = without_host(text);
        let (repository, tag) = text.split_once(':').map_or((text, None), |(name, tag)| (name, Some(tag)));
        let (owner, name) = repository.split_once('/')?;
        // The hub forbids "--", which separates the two in the cache.
        let valid = is_word(owner) && is_word(name) && !repository.contains("--") && tag.is_none_or(is_word);
        valid.then_some(Self { repository, tag: tag.filter(|tag| !tag.eq_ignore_ascii_case("latest")) })
    }

    /// The name that an absent path spells, unless it was plainly meant as a file.
    pub fn in_place_of(path: &'a Path) -> Option<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        Self::parse(path.to_str()?).filter(|_| extension != "gguf" && extension != "safetensors")
    }
}

pub(crate) fn without_host(name: &str) -> &str {
    HOSTS.iter().find_map(|host| name.strip_prefix(host)).unwrap_or(name)
}

fn is_word(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Whether this is a SHA-1 or SHA-256 digest, as commits and blobs are named.
pub(crate) fn is_digest(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_not_mistaken_for_names() {
        let name = |text| Name::in_place_of(Path::new(text));
        assert_eq!(name("a/b-3.2:q4_0"), Some(Name { repository: "a/b-3.2", tag: Some("q4_0") }));
        for path in
            ["b", "./b", "../b", "/b", "~/b", "a/b/c", "a/", "a/b.GGUF", "a/b c", "a/b:", r"C:\a/b", "a--b/c"]
        {
            assert_eq!(name(path), None, "{path}");
        }
    }
}
