//! JSON for `--json`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde_json::{Value, json};

use super::terminal::print;
use crate::format::{Escaped, hex_unless_text};
use crate::journal::{Finding, GapCause};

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

pub fn finding_json(finding: &Finding) -> Value {
    let (gap, mut file, mut damage) = match finding {
        Finding::Gap(gap) => (Some(gap), None, None),
        Finding::Note(note) => (None, Some(&note.file), None),
    };
    match gap.map(|gap| &gap.cause) {
        Some(GapCause::Damaged { file: path, damage: it }) => {
            (file, damage) = (Some(path), Some(it))
        }
        Some(GapCause::Unreadable { file: path, .. }) => file = Some(path),
        _ => {}
    }
    let line = finding.to_string();
    let (kind, message) = line.split_once(": ").unwrap_or_default();
    let object = json!({
        "kind": kind,
        "message": message,
        "from": gap.and_then(|gap| gap.from),
        "to": gap.and_then(|gap| gap.to),
        "offset": damage.map(|damage| damage.offset),
        "skipped_bytes": damage.map(|damage| damage.skipped_bytes),
    });
    let object = with_bytes(object, "brick", gap.map(|gap| gap.brick.as_os_str().as_bytes()));
    with_bytes(object, "file", file.map(|file| file.as_os_str().as_bytes()))
}

pub fn print_json(value: &Value) -> anyhow::Result<()> {
    print(&for_terminal(&format!("{value:#}\n")))
}

/// JSON allows some control characters in strings that a terminal would obey.
pub fn for_terminal(json: &str) -> String {
    let mut text = String::new();
    for character in json.chars() {
        match character {
            '\u{7f}'.. if Escaped::is_hidden(character) => {
                text += &format!("\\u{:04x}", u32::from(character))
            }
            _ => text.push(character),
        }
    }
    text
}
