//! Writes JSON text a piece at a time.

use serde_json::Value as Json;

/// Writes a character inside a JSON string.
pub fn escape(character: char, json: &mut String) {
    if matches!(character, ..' ' | '"' | '\\') {
        let quoted = Json::from(character.to_string()).to_string();
        json.push_str(&quoted[1..quoted.len() - 1]);
    } else {
        json.push(character);
    }
}
