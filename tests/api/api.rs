//! The public API as lines of text, from rustdoc's JSON.
//!
//! The `public-api` crate spells each item with its public paths, so private modules do not show.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;

const NON_EXHAUSTIVE: &str = "#[non_exhaustive] ";
const REQUIRES: &str = " requires only: ";
/// No user can depend on a trait being absent, or on the compiler's own unstable ones.
const NOT_PROMISED: [&str; 3] =
    [" !core::", " core::marker::Freeze for ", " core::marker::UnsafeUnpin for "];

pub struct Api {
    pub lines: BTreeSet<String>,
}

impl Api {
    /// Where a type has several paths, lines mention it by the one that `released` mentions.
    pub fn read(json: &Path, released: &BTreeSet<&str>) -> Self {
        let items = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
        let items = items.expect("public-api in Cargo.toml must fit this toolchain's rustdoc");
        let document: Value = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
        let index = &document["index"];
        let implied = methods_of_trait_impls(index);

        let (mut lines, mut types) = (BTreeSet::new(), BTreeMap::<u32, Vec<String>>::new());
        for item in items.items().filter(|item| !implied.contains(&item.id().0.into())) {
            let (line, id) = (item.to_string(), item.id().0);
            let inner = &index[id.to_string()]["inner"];
            // How methods are grouped into blocks matters only where a block has bounds.
            let is_plain_block =
                inner.get("impl").is_some_and(|it| it["trait"].is_null()) && !line.contains(": ");
            if is_plain_block || NOT_PROMISED.iter().any(|it| line.contains(it)) {
                continue;
            }
            if let Some(path) = paths_in(&line).next() {
                if !line.contains(NON_EXHAUSTIVE) {
                    lines.extend(closed_set(index, inner).map(|set| format!("{path}{set}")));
                }
                if inner["trait"]["is_dyn_compatible"] == true {
                    lines.insert(format!("{path} can be dyn"));
                }
                if ["struct", "enum", "trait", "type_alias"].iter().any(|it| !inner[it].is_null()) {
                    types.entry(id).or_default().push(path.into());
                }
            }
            lines.insert(line);
        }
        for paths in types.values().filter(|paths| paths.len() > 1) {
            respell(&mut lines, paths, released);
        }
        Api { lines }
    }

    /// Whether a released line still holds. It also does where the API now allows more.
    pub fn keeps(&self, line: &str) -> bool {
        if let Some((path, released)) = line.split_once(REQUIRES) {
            let start = format!("{path}{REQUIRES}");
            let now = self.lines.iter().find_map(|it| it.strip_prefix(&start));
            let was_required = |name| released.split(' ').any(|it| it == name);
            return now.is_some_and(|now| now.split(' ').all(|it| it == "-" || was_required(it)));
        }
        // Nobody can build or take apart a tuple whose fields are private, however many it has.
        let has_fields = |it: &String| it.replace(", _", "") == line.replace(", _", "");
        if line.ends_with("_)") && !line.contains("(pub ") && !line.contains(", pub ") {
            return self.lines.iter().any(has_fields);
        }
        let looser = [line.replace(NON_EXHAUSTIVE, ""), line.replace("pub fn ", "pub const fn ")];
        self.lines.contains(line) || looser.iter().any(|it| self.lines.contains(it))
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The line of an `impl Trait for Type` stands for them, whichever of them it spells out.
fn methods_of_trait_impls(index: &Value) -> BTreeSet<u64> {
    let impls = index.as_object().unwrap().values().map(|item| &item["inner"]["impl"]);
    let members = impls.filter(|it| !it["trait"].is_null()).flat_map(|it| list(&it["items"]));
    let methods = members.filter(|id| !index[id.to_string()]["inner"]["function"].is_null());
    methods.filter_map(Value::as_u64).collect()
}

/// What users must spell out in full, so that any addition breaks them: an enum's variants, the
/// fields of a struct that they can construct, or the items that a trait requires.
fn closed_set(index: &Value, inner: &Value) -> Option<String> {
    let item = |id: &Value| &index[id.to_string()];
    let name = |id: &Value| item(id)["name"].as_str().unwrap();
    let joined = |names: Vec<&str>| if names.is_empty() { "-".into() } else { names.join(" ") };
    let sorted = |names: BTreeSet<&str>| joined(names.into_iter().collect());
    if let Some(it) = inner.get("enum") {
        // Their order shows through `as` and `Ord`.
        let variants = joined(list(&it["variants"]).map(name).collect());
        return (it["has_stripped_variants"] == false).then(|| format!(" has only: {variants}"));
    }
    if let Some(it) = inner.get("trait") {
        let is_required = |id: &&Value| {
            let inner = &item(id)["inner"];
            inner["function"]["has_body"] == false
                || inner.get("assoc_type").is_some_and(|it| it["type"].is_null())
                || inner.get("assoc_const").is_some_and(|it| it["value"].is_null())
        };
        let required = sorted(list(&it["items"]).filter(is_required).map(name).collect());
        return Some(format!("{REQUIRES}{required}"));
    }
    // A tuple's own line shows all of its fields already.
    let kind = &inner.get("struct").or(inner.get("variant"))?["kind"];
    if kind == "unit" || kind == "plain" {
        return Some(" is a unit".into());
    }
    let it = kind.get("plain").or(kind.get("struct"))?;
    let fields = sorted(list(&it["fields"]).map(name).collect());
    (it["has_stripped_fields"] == false).then(|| format!(" has only: {fields}"))
}

fn is_in_path(character: char) -> bool {
    character.is_alphanumeric() || "_:".contains(character)
}

fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split(|it| !is_in_path(it)).map(|word| word.trim_end_matches(':'));
    words.filter(|word| word.starts_with("bricklog::"))
}

/// `public-api` mentions a type by its shortest path, which a new re-export can change. So this
/// adds each line again, with all `paths` of one type replaced by the one that was released.
fn respell(lines: &mut BTreeSet<String>, paths: &[String], released: &BTreeSet<&str>) {
    let is_released = |path: &&String| released.iter().any(|it| paths_in(it).any(|it| it == *path));
    let (old, new): (Vec<_>, Vec<_>) = paths.iter().partition(is_released);
    let Some(old) = old.into_iter().min_by_key(|path| path.matches("::").count()) else { return };
    let respelled = |piece: &str| {
        let path = paths_in(piece).next().filter(|path| new.iter().any(|it| it == path));
        path.map_or(piece.into(), |path| piece.replacen(path, old, 1))
    };
    let more =
        lines.iter().map(|it| it.split_inclusive(|it| !is_in_path(it)).map(respelled).collect());
    lines.extend(more.collect::<Vec<String>>());
}
