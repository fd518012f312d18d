//! The manual's links, and the program that the tutorial builds.

use crate::harness::*;
use std::fs;
use std::path::{Path, PathBuf};

const AUCTION: &str = env!("CARGO_BIN_EXE_auction");

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

/// The Markdown files in `folder` and below it, apart from those in build output and hidden folders.
fn pages(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_string_lossy();
        if path.is_dir() && name != "target" && !name.starts_with('.') {
            found.extend(pages(&path));
        } else if name.ends_with(".md") {
            found.push(path);
        }
    }
    found
}

/// The text of a page outside its code blocks.
fn prose(page: &str) -> String {
    page.split("\n```").step_by(2).collect()
}

/// The language and the lines of each code block.
fn code_blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    let blocks = page.split("\n```").skip(1).step_by(2);
    blocks.filter_map(|block| block.split_once('\n'))
}

/// The anchors that GitHub gives to the headings of a page.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase();
        let title = title.replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    let text = prose(page);
    let headings = text.lines().filter(|line| line.starts_with('#'));
    headings.map(anchor).collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.into(),
        _ => page.parent().unwrap().join(file),
    };
    target.exists() && (anchor.is_empty() || anchors(&read(target)).contains(&anchor.into()))
}

/// Applies one of the tutorial's diffs, whose hunks are separated by `@@` and have no line numbers.
fn apply(mut program: String, diff: &str) -> String {
    for hunk in diff.split("\n@@\n") {
        let without = |mark| -> String {
            let lines = hunk.lines().filter(|line| !line.starts_with(mark));
            lines.flat_map(|line| [&line[1..], "\n"]).collect()
        };
        let (before, after) = (without('+'), without('-'));
        let places = program.matches(&before).count();
        assert_eq!(places, 1, "this hunk must fit in one place:\n{hunk}");
        program = program.replace(&before, &after);
    }
    program
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages(root()) {
        let text = prose(&read(&page));
        let links = text.split("](").skip(1);
        let links = links.filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            checked += 1;
            if !resolves(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(checked > 0);
    assert!(broken.is_empty(), "broken links: {broken:#?}");
}

#[test]
fn every_page_is_in_the_index_and_has_its_snippets_compiled() {
    let (docs, index) = (root().join("docs"), read("docs/README.md"));
    let compiled = read("tests/src/lib.rs");
    for page in pages(&docs) {
        let name = page.strip_prefix(&docs).unwrap().to_str().unwrap();
        let is_listed = name == "README.md" || index.contains(&format!("]({name})"));
        assert!(is_listed, "link to {name} from docs/README.md");
        let has_rust = code_blocks(&read(&page)).any(|(language, _)| language.starts_with("rust"));
        let is_compiled = compiled.contains(&format!("docs/{name}"));
        assert!(is_compiled || !has_rust, "add {name} to tests/src/lib.rs");
    }
}

#[test]
fn the_steps_of_the_tutorial_add_up_to_its_finished_program() {
    let mut program = String::new();
    for (language, lines) in code_blocks(&read("docs/tutorial.md")) {
        match language {
            "rust,no_run" => program = format!("{lines}\n"),
            "diff" => program = apply(program, lines),
            _ => {}
        }
    }
    assert_eq!(program, read("tests/src/bin/auction.rs"));
}

#[test]
fn the_auction_keeps_its_bidders_and_bids_through_an_upgrade() {
    let mut server = Program::new(AUCTION).serve(&format!("threads = 2\n{ADMIN}"));
    let [mut ann, mut bob] = [(); 2].map(|()| server.connect());
    assert_eq!([ann.line(), bob.line()], ["welcome"; 2]);
    assert_eq!(ann.ask("NAME ann"), "hello, ann");
    assert_eq!(ann.ask("BID vase 100"), "accepted");
    assert_eq!(bob.ask("WATCH vase"), "watching the vase");
    assert_eq!(metric(server.admin(), "auction_bids_total"), 1.0);

    server.write("server.toml", "threads = 3");
    server.upgrade();
    assert_eq!(bob.ask("BID vase 50"), "too low: ann has bid 100");
    assert_eq!(ann.ask("BID vase 120"), "accepted");
    assert_eq!(bob.line(), "* ann bids 120 for the vase");
}
