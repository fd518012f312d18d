//! The chart of CPU per request against the number of workers, a panel for each case.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::style::{BLUE, Canvas, ORANGE, TEXT_COLOUR, write};
use crate::harness::curves::Curve;

// In pixels.
const PANEL: i32 = 310;
const HEIGHT: i32 = 370;
/// From the side of a panel to its first and its last point.
const MARGIN: i32 = 42;
const TOP: i32 = 100;
const AXIS: i32 = 290;

pub fn draw(curves: &[Curve], output: &Path) -> Result<()> {
    let width = PANEL * curves.len() as i32;
    let canvas = SVGBackend::new(output, (width as u32, HEIGHT as u32)).into_drawing_area();
    let title = "The store's CPU per request in µs, with all workers on one core (lower is better)";
    write(&canvas, title, (width / 2, 16), HPos::Center)?;
    for (curve, panel) in curves.iter().zip(canvas.split_evenly((1, curves.len()))) {
        draw_panel(curve, &panel)?;
    }
    Ok(canvas.present()?)
}

/// The workers are on a logarithmic axis, and the costs on one that begins at zero.
fn draw_panel(curve: &Curve, panel: &Canvas) -> Result<()> {
    let points = || curve.points.iter().copied();
    let most_workers = points().map(|(workers, _)| workers).fold(2, usize::max) as f64;
    let most_cost = points().map(|(_, cost)| cost).fold(curve.redis, f64::max);
    let span = f64::from(PANEL - 2 * MARGIN);
    let x_of = |workers: usize| MARGIN + ((workers as f64).log(most_workers) * span) as i32;
    let y_of = |cost: f64| AXIS - (cost / most_cost * f64::from(AXIS - TOP)) as i32;
    let across = |y| [(MARGIN / 2, y), (PANEL - MARGIN / 2, y)];

    write(panel, &curve.label, (PANEL / 2, 52), HPos::Center)?;
    panel.draw(&PathElement::new(across(AXIS), TEXT_COLOUR))?;
    let redis = across(y_of(curve.redis));
    panel.draw(&PathElement::new(redis, ORANGE.stroke_width(2)))?;
    let line = Vec::from_iter(points().map(|(workers, cost)| (x_of(workers), y_of(cost))));
    panel.draw(&PathElement::new(line.clone(), BLUE.stroke_width(3)))?;
    for ((workers, cost), (x, y)) in points().zip(line) {
        panel.draw(&Circle::new((x, y), 4, BLUE.filled()))?;
        // Each number is on the side of its point that is away from Redis's line.
        let offset = if cost < curve.redis { 15 } else { -15 };
        write(panel, &format!("{cost:.1}"), (x, y + offset), HPos::Center)?;
        write(panel, &workers.to_string(), (x, AXIS + 18), HPos::Center)?;
    }

    let (y, redis) = (HEIGHT - 16, format!("Redis, {:.1}", curve.redis));
    write(panel, "workers", (PANEL / 2, AXIS + 38), HPos::Center)?;
    for (x, colour, name) in [(MARGIN, BLUE, "coreloop"), (PANEL / 2, ORANGE, &redis)] {
        let sample = [(x, y), (x + 18, y)];
        panel.draw(&PathElement::new(sample, colour.stroke_width(3)))?;
        write(panel, name, (x + 24, y), HPos::Left)?;
    }
    Ok(())
}
