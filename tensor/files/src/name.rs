//! Which names from a stranger's file or repository are safe to use as paths.

/// Whether a relative path stays inside the folder that it is joined to, on every platform.
pub fn stays_inside(path: &str) -> bool {
    // Windows ignores dots and spaces at the end of a name, also splits at `\`, and starts afresh at a drive's colon.
    path.split('/').all(|part| !part.trim_end_matches(['.', ' ']).is_empty() && !is_device(part))
        && !path.contains(|c: char| c == '\\' || c == ':' || c.is_control())
}

/// Windows opens a device for these names, in any folder and with any extension.
fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    ["CON", "CONIN$", "CONOUT$", "PRN", "AUX", "NUL"].contains(&&*stem)
        || port.is_some_and(|port| port.parse().is_ok_and(char::is_numeric))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_cannot_escape() {
        assert!(stays_inside("Q4_K_M/a b..c.gguf") && stays_inside("common/con-Q8_0.gguf"));
        for device in ["nul.Q4_K_M.gguf", "a/COM1", "Aux /a", "LPT².gguf"] {
            assert!(!stays_inside(device), "{device}");
        }
        for path in ["", "/a", "../a", "a/../../b", "a/.. /b", r"..\a", "C:a", "a//b", "a\0"] {
            assert!(!stays_inside(path), "{path:?}");
        }
    }
}
