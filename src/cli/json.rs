//! JSON for `--json`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde_json::{Value, json};

use super::terminal::print;
use crate::format::{Escaped, hex_unless_text};

/// Adds bytes as text, and where that is lossy, also in hex.
pub fn with_bytes(mut object: Value, key: &str, bytes: Option<&[u8]>) -> Value {
    object[key] = json!(bytes.map(String::from_utf8_lossy));
    if let Some(hex) = bytes.and_then(hex_unless_text) {
        object[format!("{key}_hex")] = hex.into();
    }
    object
}

pub fn with_path(object: Value, key: &str, path: &Path) -> Value {
    with_bytes(object, key, Some(path.as_os_str().as_bytes()))
}

/// JSON allows some control characters in strings that a terminal would obey.
pub fn print_json(value: &Value) -> anyhow::Result<()> {
    let mut text = String::new();
    for character in format!("{value:#}\n").chars() {
        match character {
            '\u{7f}'.. if Escaped::is_hidden(character) => {
                text += &format!("\\u{:04x}", u32::from(character))
            }
            _ => text.push(character),
        }
    }
    print(&text)
}
