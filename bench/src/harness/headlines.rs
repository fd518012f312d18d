//! The ratios that each suite's last full run left for the chart, one file per suite.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

pub(super) const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/results");

pub struct Headline {
    pub label: String,
    /// coreloop's cost as a multiple of the best peer's.
    pub ratio: f64,
}

pub(super) fn store(suite: &str, headlines: &[Headline]) -> Result<()> {
    let line = |Headline { label, ratio }: &Headline| format!("{ratio}\t{suite}: {label}\n");
    let text: String = headlines.iter().map(line).collect();
    fs::create_dir_all(FOLDER)?;
    Ok(fs::write(
        Path::new(FOLDER).join(format!("{suite}.tsv")),
        text,
    )?)
}

/// The headlines of all suites, in the order of the suites' names.
pub fn load() -> Result<Vec<Headline>> {
    let folder = fs::read_dir(FOLDER).context("no results yet; run a whole suite first")?;
    let mut files = folder
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "tsv"));
    files.sort();

    let mut headlines = Vec::new();
    for file in files {
        for line in fs::read_to_string(&file)?.lines() {
            let (ratio, label) = line
                .split_once('\t')
                .with_context(|| format!("{} is damaged", file.display()))?;
            headlines.push(Headline {
                label: label.into(),
                ratio: ratio.parse()?,
            });
        }
    }
    Ok(headlines)
}
