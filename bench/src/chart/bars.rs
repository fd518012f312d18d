//! The chart of the headlines, a bar for each.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::style::{BLUE, ORANGE, TEXT_COLOUR, write};
use crate::harness::headlines::Headline;

// In pixels.
const WIDTH: i32 = 920;
const BARS_LEFT: i32 = 410;
const LONGEST_BAR: f64 = 450.0;
const TOP: i32 = 64;
const ROW: i32 = 24;

pub fn draw(headlines: &[Headline], output: &Path) -> Result<()> {
    let bottom = TOP + ROW * headlines.len() as i32;
    let size = (WIDTH as u32, (bottom + ROW / 2) as u32);
    let canvas = SVGBackend::new(output, size).into_drawing_area();

    let title = "coreloop's cost relative to the best peer in each case (shorter is better)";
    write(&canvas, title, (WIDTH / 2, 16), HPos::Center)?;
    let most = headlines.iter().map(|bar| bar.ratio).fold(1.0, f64::max);
    let x_of = |ratio: f64| BARS_LEFT + (ratio / most * LONGEST_BAR) as i32;

    for (Headline { label, ratio }, y) in headlines
        .iter()
        .zip((TOP + ROW / 2..).step_by(ROW as usize))
    {
        let colour = if *ratio <= 1.0 { BLUE } else { ORANGE };
        let corners = [(BARS_LEFT, y - ROW / 3), (x_of(*ratio), y + ROW / 3)];
        canvas.draw(&Rectangle::new(corners, colour.filled()))?;
        write(&canvas, label, (BARS_LEFT - 10, y), HPos::Right)?;
        // The numbers have a column of their own, where the vertical line cannot cross them.
        write(
            &canvas,
            &format!("{ratio:.2}"),
            (WIDTH - 10, y),
            HPos::Right,
        )?;
    }
    let line = [(x_of(1.0), TOP - 6), (x_of(1.0), bottom)];
    canvas.draw(&PathElement::new(line, TEXT_COLOUR.stroke_width(2)))?;
    write(
        &canvas,
        "best peer = 1",
        (x_of(1.0), TOP - 18),
        HPos::Center,
    )?;
    Ok(canvas.present()?)
}
