//! Holds the public API to a listing of the released one. `tests/released-api` runs it.
//!
//! Each line of the listing is a promise, after the feature that it needs. Additions keep every
//! promise, except those that `api.rs` makes lines of, such as that an enum has no other variant.

mod api;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use api::Api;

/// Each feature, and those whose promises it keeps besides its own.
const FEATURES: [(&str, &[&str]); 6] = [
    ("none", &[]),
    ("sync", &["none"]),
    ("cli", &["none", "sync"]),
    ("metrics", &["none", "sync"]),
    ("nats", &["none", "sync"]),
    ("s3", &["none", "sync"]),
];

fn promises<'a>(listing: &'a str, features: &[&str]) -> BTreeSet<&'a str> {
    let lines = listing.lines().map(|line| line.split_once(": ").expect("FEATURE: PROMISE"));
    lines.filter(|(feature, _)| features.contains(feature)).map(|(_, line)| line).collect()
}

fn record(json: &Path) -> String {
    let mut listing = String::new();
    for (feature, implied) in FEATURES {
        let known = promises(&listing, implied);
        let api = Api::read(&json.join(format!("{feature}.json")), &known);
        let new = api.lines.iter().filter(|line| !known.contains(line.as_str()));
        listing += &new.map(|line| format!("{feature}: {line}\n")).collect::<String>();
    }
    listing
}

fn check(listing: &str, json: &Path) -> ExitCode {
    let mut broken = BTreeSet::new();
    for (feature, implied) in FEATURES {
        let released = promises(listing, &[implied, &[feature]].concat());
        assert!(!released.is_empty(), "the listing is empty");
        let api = Api::read(&json.join(format!("{feature}.json")), &released);
        for line in released {
            if !api.keeps(line) && broken.insert(line) {
                eprintln!("with the feature {feature}, no longer true: {line}");
            }
        }
    }
    println!("{} of {} released promises are broken", broken.len(), listing.lines().count());
    if broken.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn main() -> std::io::Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [action, listing, json] if action == "check" => {
            Ok(check(&fs::read_to_string(listing)?, json.as_ref()))
        }
        [action, listing, json] if action == "record" => {
            fs::write(listing, record(json.as_ref())).map(|()| ExitCode::SUCCESS)
        }
        _ => Err(std::io::Error::other("usage: released_api check|record LISTING JSON_FOLDER")),
    }
}
