//! The chart of the stored headlines.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::harness::headlines::{self, Headline};

// Middle tones and no background, so that the chart is legible on light and on dark pages.
const TEXT_COLOUR: RGBColor = RGBColor(0x76, 0x7e, 0x88);
const AHEAD: RGBColor = RGBColor(0x2f, 0x8f, 0xd8);
const BEHIND: RGBColor = RGBColor(0xe0, 0x7b, 0x28);

// In pixels.
const WIDTH: i32 = 860;
const BARS_LEFT: i32 = 350;
const LONGEST_BAR: f64 = 450.0;
const TOP: i32 = 64;
const ROW: i32 = 24;

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Args)]
pub struct Chart {
    /// Where to write the chart
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.svg"))]
    output: PathBuf,
}

impl Chart {
    pub fn run(self) -> Result<()> {
        let headlines = headlines::load()?;
        ensure!(!headlines.is_empty(), "no suite has stored a headline");
        let bottom = TOP + ROW * headlines.len() as i32;
        let size = (WIDTH as u32, (bottom + ROW / 2) as u32);
        let canvas = SVGBackend::new(&self.output, size).into_drawing_area();

        let title = "coreloop's cost relative to the best peer in each case (shorter is better)";
        write(&canvas, title, (WIDTH / 2, 16), HPos::Center)?;
        let most = headlines.iter().map(|bar| bar.ratio).fold(1.0, f64::max);
        let x_of = |ratio: f64| BARS_LEFT + (ratio / most * LONGEST_BAR) as i32;

        for (Headline { label, ratio }, y) in headlines
            .iter()
            .zip((TOP + ROW / 2..).step_by(ROW as usize))
        {
            let colour = if *ratio <= 1.0 { AHEAD } else { BEHIND };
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
}

fn write(canvas: &Canvas, text: &str, at: (i32, i32), align: HPos) -> Result<()> {
    let style = ("sans-serif", 17).into_font().color(&TEXT_COLOUR);
    Ok(canvas.draw_text(text, &style.pos(Pos::new(align, VPos::Center)), at)?)
}
