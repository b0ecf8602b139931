//! The README and the pages of `docs/`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::run;

fn pages() -> Vec<(PathBuf, String)> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(top.join("docs")).unwrap().map(|it| it.unwrap().path());
    let read = |path: PathBuf| (path.clone(), fs::read_to_string(path).unwrap());
    docs.chain([top.join("README.md")]).map(read).collect()
}

/// The text between the blocks of code.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2)
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.chars().filter(|it| it.is_alphanumeric() || "-_".contains(*it)).collect()
    };
    prose(page).flat_map(str::lines).filter(|it| it.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let (pages, mut broken) = (pages(), Vec::new());
    for (path, page) in &pages {
        for rest in prose(page).flat_map(|text| text.split("](").skip(1)) {
            let link = rest.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_anchor =
                || anchors(&fs::read_to_string(&target).unwrap()).iter().any(|it| it == anchor);
            if !link.starts_with("https:")
                && !(target.exists() && (anchor.is_empty() || has_anchor()))
            {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
    let ((_, readme), docs) = pages.split_last().unwrap();
    for (path, _) in docs {
        let name = path.file_name().unwrap().display();
        assert!(readme.contains(&format!("](docs/{name}) |")), "{name}");
    }
}

#[test]
fn the_transcripts_show_what_their_commands_print() {
    let text: String = pages().into_iter().map(|(_, page)| page).collect();
    let blocks = text.split("```console\n").skip(1).map(|it| it.split("```").next().unwrap());
    let transcripts: Vec<&str> = blocks.flat_map(|block| block.split("$ ").skip(1)).collect();
    assert!(!transcripts.is_empty());
    for transcript in transcripts {
        let (line, expected) = transcript.split_once('\n').unwrap();
        let line = line.strip_prefix("cargo run --release -- ").or(line.strip_prefix("bricklog "));
        let ran = run(&line.unwrap().split(' ').collect::<Vec<_>>());
        let untimed = |text: &str| text.split(" batch").next().unwrap().to_owned();
        assert_eq!(untimed(&format!("{}{}", ran.text(), ran.stderr)), untimed(expected));
    }
}
