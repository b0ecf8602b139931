//! JSON Lines. Written by hand because it is flat, and on the hot path.

use std::os::unix::ffi::OsStrExt;

use uuid::Uuid;

use super::{gluster, push_formatted, push_gfid, push_number};
use crate::atlas::Paths;
use crate::format::{Change, Escaped, Ownership, Record, hex_unless_text};
use crate::journal::Origin;

pub(super) fn origin(out: &mut Vec<u8>, origin: &Origin) {
    push_json_bytes(out, "brick", origin.brick.as_os_str().as_bytes());
    push_json_bytes(out, "file", origin.file.as_os_str().as_bytes());
    origin.rolled_at.into_iter().for_each(|epoch| number(out, "rolled_at", epoch));
}

pub(super) fn record(out: &mut Vec<u8>, origin: &[u8], record: &Record<'_>, paths: Option<&Paths>) {
    out.extend_from_slice(b"{\"type\":");
    quoted(out, |out| out.extend_from_slice(record.change.kind().name().as_bytes()));
    if let Some(fop) = record.change.fop() {
        key(out, "fop");
        quoted(out, |out| gluster::fop(out, fop));
    }
    gfid(out, "gfid", record.gfid);
    match &record.change {
        Change::Entry(entry) => {
            gfid(out, "parent", entry.place().parent);
            push_json_bytes(out, "name", &entry.place().name.bytes());
            if let Some(to) = entry.new_place() {
                gfid(out, "new_parent", to.parent);
                push_json_bytes(out, "new_name", &to.name.bytes());
            }
            entry.ownership().into_iter().for_each(|it| ownership(out, it));
            entry
                .deleted_path()
                .iter()
                .for_each(|path| push_json_bytes(out, "deleted_path", &path.bytes()));
        }
        Change::Meta(meta) => {
            meta.stat.into_iter().for_each(|stat| ownership(out, stat.ownership));
            if let Some((atime, mtime)) = meta.stat.and_then(|stat| stat.times) {
                push_json_bytes(out, "atime", atime.as_bytes());
                push_json_bytes(out, "mtime", mtime.as_bytes());
            }
        }
        Change::Data => {}
    }
    if let Some(Paths { path, new_path }) = paths {
        push_json_bytes(out, "path", path);
        new_path.iter().for_each(|path| push_json_bytes(out, "new_path", path));
    }
    out.extend_from_slice(origin);
    number(out, "offset", record.offset);
    out.push(b'}');
}

fn ownership(out: &mut Vec<u8>, Ownership { mode, uid, gid }: Ownership) {
    number(out, "mode", mode.masked());
    number(out, "stored_mode", mode.stored());
    number(out, "uid", uid);
    number(out, "gid", gid);
}

#[inline]
fn key(out: &mut Vec<u8>, key: &str) {
    out.push(b',');
    quoted(out, |out| out.extend_from_slice(key.as_bytes()));
    out.push(b':');
}

#[inline]
fn quoted(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    content(out);
    out.push(b'"');
}

fn number(out: &mut Vec<u8>, name: &str, value: impl itoa::Integer) {
    key(out, name);
    push_number(out, value);
}

fn gfid(out: &mut Vec<u8>, name: &str, value: Uuid) {
    key(out, name);
    quoted(out, |out| push_gfid(out, value));
}

/// Appends `,"name":"text"`, and where the text is lossy, the bytes in hex under `<name>_hex`.
pub fn push_json_bytes(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    key(out, name);
    // `fold` and `&` have no early exit, unlike `all` and `&&`, so the compiler vectorizes this.
    let is_plain = |byte: &u8| (b' '..0x7f).contains(byte) & (*byte != b'"') & (*byte != b'\\');
    if value.iter().fold(true, |all, byte| all & is_plain(byte)) {
        return quoted(out, |out| out.extend_from_slice(value));
    }
    quoted(out, |out| escape(out, &String::from_utf8_lossy(value)));
    if let Some(hex) = hex_unless_text(value) {
        key(out, &format!("{name}_hex"));
        quoted(out, |out| out.extend_from_slice(hex.as_bytes()));
    }
}

fn escape(out: &mut Vec<u8>, text: &str) {
    let mut written = 0;
    let is_special = |character| matches!(character, '"' | '\\') || Escaped::is_hidden(character);
    for (at, special) in text.char_indices().filter(|&(_, character)| is_special(character)) {
        out.extend_from_slice(&text.as_bytes()[written..at]);
        written = at + special.len_utf8();
        match special {
            '"' | '\\' => out.extend([b'\\', special as u8]),
            '\n' => out.extend_from_slice(b"\\n"),
            _ => push_formatted(out, format_args!("\\u{:04x}", u32::from(special))),
        }
    }
    out.extend_from_slice(&text.as_bytes()[written..]);
}
