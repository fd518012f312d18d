//! The colours and the text of all charts.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

// Middle tones and no background, so that the chart is legible on light and on dark pages.
pub const TEXT_COLOUR: RGBColor = RGBColor(0x76, 0x7e, 0x88);
pub const BLUE: RGBColor = RGBColor(0x2f, 0x8f, 0xd8);
pub const ORANGE: RGBColor = RGBColor(0xe0, 0x7b, 0x28);

pub type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub fn write(canvas: &Canvas, text: &str, at: (i32, i32), align: HPos) -> Result<()> {
    let style = ("sans-serif", 17).into_font().color(&TEXT_COLOUR);
    Ok(canvas.draw_text(text, &style.pos(Pos::new(align, VPos::Center)), at)?)
}
