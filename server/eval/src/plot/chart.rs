//! Series over a numeric x axis.

use super::Plot;
use super::frame::{Axes, Frame, GREY, INK, Key, colour, span};
use plotters::prelude::*;
use std::ops::Range;

/// Series are drawn in the order of their calls. A point that is not finite leaves a gap, and a
/// series without a name stays out of the legend.
pub struct Chart {
    title: String,
    x_label: String,
    y_label: String,
    x_range: Option<Range<f64>>,
    y_range: Option<Range<f64>>,
    series: Vec<Series>,
}

type Point = (f64, f64);

struct Series {
    name: String,
    key: Key,
    colour: RGBColor,
    points: Vec<Point>,
}

impl Chart {
    pub fn new(title: &str, x_label: &str, y_label: &str) -> Self {
        let (title, x_label, y_label) = (title.into(), x_label.into(), y_label.into());
        Self { title, x_label, y_label, x_range: None, y_range: None, series: Vec::new() }
    }

    /// In place of the range of the data.
    pub fn x_range(self, range: Range<f64>) -> Self {
        Self { x_range: Some(range), ..self }
    }

    pub fn y_range(self, range: Range<f64>) -> Self {
        Self { y_range: Some(range), ..self }
    }

    /// A line in the next colour.
    pub fn line(self, name: &str, points: impl IntoIterator<Item = Point>) -> Self {
        let lines = self.series.iter().filter(|series| series.key == Key::Line).count();
        self.with(name, Key::Line, colour(lines), points)
    }

    /// A dashed line to compare with, such as a threshold.
    pub fn guide(self, name: &str, points: impl IntoIterator<Item = Point>) -> Self {
        self.with(name, Key::Dashes, INK, points)
    }

    /// Grey columns. Each reaches back to the point before it, and the first to zero.
    pub fn columns(self, name: &str, points: impl IntoIterator<Item = Point>) -> Self {
        self.with(name, Key::Block, GREY, points)
    }

    /// Red dots, for events.
    pub fn dots(self, name: &str, points: impl IntoIterator<Item = Point>) -> Self {
        self.with(name, Key::Dot, RGBColor(200, 30, 30), points)
    }

    fn with(
        mut self,
        name: &str,
        key: Key,
        colour: RGBColor,
        points: impl IntoIterator<Item = Point>,
    ) -> Self {
        let points = points.into_iter().collect();
        self.series.push(Series { name: name.into(), key, colour, points });
        self
    }
}

impl Plot for Chart {
    fn svg(&self) -> anyhow::Result<String> {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let drawn = || self.series.iter().filter(|series| series.points.iter().any(is_finite));
        let frame = Frame {
            title: &self.title,
            x_label: Some(&self.x_label),
            y_label: &self.y_label,
            x: self.x_range.clone().unwrap_or_else(|| span(points().map(|point| point.0))),
            y: self.y_range.clone().unwrap_or_else(|| span(points().map(|point| point.1))),
            legend: drawn().map(|series| (&*series.name, series.colour, series.key)).collect(),
        };
        frame.render(|axes| drawn().try_for_each(|series| series.draw(axes)))
    }
}

impl Series {
    fn draw(&self, axes: &mut Axes<'_, '_>) -> anyhow::Result<()> {
        let pieces = self.points.split(|point| !is_finite(point)).filter(|piece| !piece.is_empty());
        match self.key {
            Key::Line => {
                let style = self.colour.stroke_width(2);
                let lines: Vec<_> =
                    pieces.map(|piece| PathElement::new(visible(axes, piece), style)).collect();
                axes.draw_series(lines)?;
            }
            Key::Dashes => {
                for piece in pieces {
                    let piece = visible(axes, piece);
                    axes.draw_series(DashedLineSeries::new(piece, 9, 6, self.colour.into()))?;
                }
            }
            Key::Dot => {
                let dot = |point: &Point| Circle::new(*point, 5, self.colour.filled());
                axes.draw_series(pieces.flatten().map(dot))?;
            }
            Key::Block => {
                axes.draw_series([Polygon::new(self.skyline(), self.colour.filled())])?;
            }
        }
        Ok(())
    }

    /// The outline of all columns: one shape takes a fraction of the bytes of many.
    fn skyline(&self) -> Vec<Point> {
        let (mut outline, mut left) = (vec![(0.0, 0.0)], 0.0);
        for &(right, height) in self.points.iter().filter(|point| point.0.is_finite()) {
            let height = if height.is_finite() { height } else { 0.0 };
            outline.extend([(left, height), (right, height)]);
            left = right;
        }
        outline.push((left, 0.0));
        outline
    }
}

/// Drops points that fall on the same pixel as the one before.
fn visible(axes: &Axes<'_, '_>, points: &[Point]) -> Vec<Point> {
    let mut points = points.to_vec();
    points.dedup_by_key(|point| axes.backend_coord(point));
    points
}

fn is_finite(point: &Point) -> bool {
    point.0.is_finite() && point.1.is_finite()
}
