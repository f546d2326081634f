//! What all plots share: canvas, title, legend, axes and colours.

use plotters::coord::{Shift, types::RangedCoordf64};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use std::ops::Range;

pub const GREY: RGBColor = RGBColor(205, 205, 205);
pub const INK: RGBColor = RGBColor(40, 40, 40);

/// Colours that stay apart for colour-blind readers (Okabe and Ito).
pub fn colour(index: usize) -> RGBColor {
    const PALETTE: [RGBColor; 6] = [
        RGBColor(0, 114, 178),
        RGBColor(230, 159, 0),
        RGBColor(0, 158, 115),
        RGBColor(204, 121, 167),
        RGBColor(86, 180, 233),
        RGBColor(213, 94, 0),
    ];
    PALETTE[index % PALETTE.len()]
}

pub type Axes<'a, 'b> =
    ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

/// How a series is shown in the legend.
#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    Block,
    Line,
    Dashes,
    Dot,
}

pub struct Frame<'a> {
    pub title: &'a str,
    /// `None` leaves the x axis without numbers.
    pub x_label: Option<&'a str>,
    pub y_label: &'a str,
    pub x: Range<f64>,
    pub y: Range<f64>,
    pub legend: Vec<(&'a str, RGBColor, Key)>,
}

const SIZE: (u32, u32) = (860, 400);
const LEFT: i32 = 68;
const LEGEND_ROW: i32 = 20;

impl Frame<'_> {
    /// Returns the SVG, with whatever `draw` puts between the axes.
    pub fn render(
        self,
        draw: impl FnOnce(&mut Axes<'_, '_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<String> {
        let mut svg = String::new();
        {
            let canvas = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
            canvas.fill(&WHITE)?;
            canvas.draw_text(&as_text(self.title), &font(20, HPos::Left), (LEFT, 20))?;
            let top = self.draw_legend(&canvas)?;
            let mut axes = ChartBuilder::on(&canvas)
                .margin_top(top)
                .margin_right(24)
                .margin_left(10)
                .x_label_area_size(48)
                .y_label_area_size(LEFT - 10)
                .build_cartesian_2d(self.x, self.y)?;
            let number = |value: &f64| format!("{}", *value as f32);
            axes.configure_mesh()
                .disable_x_mesh()
                .max_light_lines(0)
                .bold_line_style(RGBColor(235, 235, 235))
                .x_labels(if self.x_label.is_some() { 10 } else { 0 })
                .y_labels(6)
                .x_label_formatter(&number)
                .y_label_formatter(&number)
                .x_desc(as_text(self.x_label.unwrap_or_default()))
                .y_desc(as_text(self.y_label))
                .label_style(font(15, HPos::Center))
                .draw()?;
            draw(&mut axes)?;
            canvas.present()?;
        }
        Ok(svg)
    }

    /// Draws above the axes, where it hides no data, and returns where it ends.
    fn draw_legend(&self, canvas: &DrawingArea<SVGBackend<'_>, Shift>) -> anyhow::Result<i32> {
        let (mut x, mut y) = (LEFT, 46);
        for (name, colour, key) in self.legend.iter().filter(|(name, ..)| !name.is_empty()) {
            let width = 40 + 7 * name.chars().take(200).count() as i32;
            if x > LEFT && x + width > SIZE.0 as i32 {
                (x, y) = (LEFT, y + LEGEND_ROW);
            }
            let block = |from, to, half| {
                canvas.draw(&Rectangle::new(
                    [(x + from, y - half), (x + to, y + half)],
                    colour.filled(),
                ))
            };
            match key {
                Key::Block => block(4, 18, 6)?,
                Key::Line => block(0, 18, 1)?,
                Key::Dashes => block(0, 7, 1).and_then(|()| block(11, 18, 1))?,
                Key::Dot => canvas.draw(&Circle::new((x + 12, y), 5, colour.filled()))?,
            }
            canvas.draw_text(&as_text(name), &font(15, HPos::Left), (x + 24, y))?;
            x += width;
        }
        Ok((y + LEGEND_ROW).min(SIZE.1 as i32 / 2))
    }
}

pub fn font(size: u32, anchor: HPos) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK).pos(Pos::new(anchor, VPos::Center))
}

/// plotters escapes markup, but lets through characters that XML forbids.
pub fn as_text(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

/// The range that holds the finite `values`. It is never empty.
pub fn span(values: impl Iterator<Item = f64>) -> Range<f64> {
    let finite = values.filter(|value| value.is_finite()).map(|value| (value, value));
    match finite.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) {
        Some((least, most)) if least < most => least..most,
        Some((only, _)) => only..only + only.abs().max(1.0),
        None => 0.0..1.0,
    }
}
