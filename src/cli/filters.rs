//! The flags that choose records.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use uuid::Uuid;

use super::terminal;
use crate::atlas::Subtree;
use crate::format::{Fop, GlobError, NameGlob, RecordKind, parse_gfid};
use crate::inspect::Filter;

#[derive(Args)]
pub struct FilterArgs {
    /// Only these types: entry, meta, data
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = kind)]
    kinds: Vec<RecordKind>,
    /// Only these operations, by name or number: create, rename, write, 38, ...
    #[arg(long = "fop", value_name = "FOP", value_delimiter = ',', value_parser = fop)]
    fops: Vec<Fop>,
    /// Only these inodes; also as `0x...`, `.gfid/...`, `<gfid:...>` or `{gfid=...},`
    #[arg(long = "gfid", value_name = "GFID", value_parser = gfids)]
    gfids: Vec<GfidList>,
    /// Only records with a name, or a deleted path, that matches; may be repeated
    #[arg(long = "name", value_name = "GLOB", value_parser = glob)]
    names: Vec<(NameGlob, bool)>,
}

#[derive(Clone)]
struct GfidList(Vec<Uuid>);

fn kind(text: &str) -> Result<RecordKind, &'static str> {
    let mut kinds = [RecordKind::Entry, RecordKind::Meta, RecordKind::Data].into_iter();
    let is_meant =
        |name: &str| [name, &name[..1]].iter().any(|it| it.eq_ignore_ascii_case(text.trim()));
    kinds.find(|kind| is_meant(kind.name())).ok_or("expected entry, meta or data")
}

fn fop(text: &str) -> Result<Fop, &'static str> {
    let named = Fop::from_name(&text.trim().to_ascii_uppercase());
    let fop = named.or_else(|| text.trim().parse().ok().map(Fop));
    fop.ok_or("expected an operation such as create, rename, unlink or setattr, or its number")
}

/// A GFID that is pasted from a log ends with the comma that followed it there.
fn gfids(text: &str) -> Result<GfidList, &'static str> {
    let all =
        text.trim_end().trim_end_matches(',').split(',').map(parse_gfid).collect::<Option<_>>();
    all.map(GfidList).ok_or("expected a GFID: 32 hex digits, with or without dashes")
}

/// Also returns whether the pattern has a slash.
fn glob(text: &str) -> Result<(NameGlob, bool), GlobError> {
    Ok((NameGlob::new(text)?, text.trim_start_matches("**/").contains('/')))
}

impl FilterArgs {
    /// It warns of values that cannot match what the user means by them.
    pub fn filter(self) -> Filter {
        for fop in self.fops.iter().filter(|&&fop| fop.name().is_some() && !Filter::is_logged(fop))
        {
            terminal::say(format_args!("note: --fop: bricks do not log {fop}"));
        }
        if self.names.iter().any(|&(_, has_slash)| has_slash) {
            terminal::say(
                "note: a record has a name and no path, so --name with a slash matches only \
                 deleted paths; for a subtree, give --under",
            );
        }
        let mut filter = Filter::default();
        (filter.kinds, filter.fops) = (self.kinds, self.fops);
        filter.gfids = self.gfids.into_iter().flat_map(|list| list.0).collect();
        filter.names = self.names.into_iter().map(|(glob, _)| glob).collect();
        filter
    }
}

#[derive(Args)]
pub struct Under {
    /// Only what is at or below this path, which starts at the volume's top
    #[arg(long, value_name = "PATH", value_parser = OsStringValueParser::new().try_map(
        |it| if it.is_empty() { Err("expected a path") } else { Ok(it) },
    ))]
    under: Option<OsString>,
}

impl Under {
    pub fn path(&self) -> Option<&[u8]> {
        self.under.as_deref().map(OsStrExt::as_bytes)
    }

    pub fn subtree(&self) -> Option<Subtree> {
        self.path().map(Subtree::new)
    }

    /// Explains an empty answer, if a subtree was given.
    pub fn note_nothing(&self) {
        if let Some(subtree) = self.subtree() {
            terminal::say(format_args!(
                "note: nothing is under {subtree}; that path starts at the volume's top, and not \
                 at a mount's or a brick's"
            ));
        }
    }
}
