//! The costs by number of workers that the last full run of `scaling` left for its chart.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::headlines::FOLDER;

/// One case. Costs are in microseconds of CPU per request.
#[derive(Debug, PartialEq)]
pub struct Curve {
    pub label: String,
    pub redis: f64,
    /// Each number of workers, with coreloop's cost.
    pub points: Vec<(usize, f64)>,
}

/// A suite without curves leaves the stored ones as they are.
pub(super) fn store(curves: &[Curve]) -> Result<()> {
    if !curves.is_empty() {
        fs::write(path(), String::from_iter(curves.iter().map(Curve::line)))?;
    }
    Ok(())
}

pub fn load() -> Result<Vec<Curve>> {
    let text = fs::read_to_string(path()).context("no curves yet; run the whole suite scaling")?;
    let curves: Option<_> = text.lines().map(Curve::parse).collect();
    curves.with_context(|| format!("{} is damaged", path().display()))
}

fn path() -> PathBuf {
    Path::new(FOLDER).join("scaling.curves")
}

impl Curve {
    fn line(&self) -> String {
        let point = |(workers, cost): &(usize, f64)| format!("\t{workers}={cost}");
        let points = String::from_iter(self.points.iter().map(point));
        format!("{}\t{}{points}\n", self.label, self.redis)
    }

    fn parse(line: &str) -> Option<Self> {
        let point = |field: &str| {
            let (workers, cost) = field.split_once('=')?;
            Some((workers.parse().ok()?, cost.parse().ok()?))
        };
        let mut fields = line.split('\t');
        Some(Self {
            label: fields.next()?.into(),
            redis: fields.next()?.parse().ok()?,
            points: fields.map(point).collect::<Option<_>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_curve_parses_back() {
        let curve = Curve {
            label: "GET and SET, pipeline of 16".into(),
            redis: 1.5,
            points: vec![(1, 0.75), (32, 2.0)],
        };
        assert_eq!(Curve::parse(curve.line().trim_end()), Some(curve));
    }
}
