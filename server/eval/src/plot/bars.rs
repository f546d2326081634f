//! Bars for named categories.

use super::Plot;
use super::frame::{Frame, Key, as_text, colour, font, span};
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;
use std::ops::Range;

/// With several series, each category has a group of bars.
pub struct Bars {
    title: String,
    y_label: String,
    y_range: Option<Range<f64>>,
    categories: Vec<String>,
    series: Vec<(String, Vec<f64>)>,
}

/// Categories whose names fit under the axis. Beyond that, some go unnamed.
const MOST_NAMES: usize = 14;

impl Bars {
    pub fn new(
        title: &str,
        y_label: &str,
        categories: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        let categories = categories.into_iter().map(|name| name.to_string()).collect();
        let (title, y_label) = (title.into(), y_label.into());
        Self { title, y_label, y_range: None, categories, series: Vec::new() }
    }

    /// In place of the range that holds zero and the data.
    pub fn y_range(self, range: Range<f64>) -> Self {
        Self { y_range: Some(range), ..self }
    }

    /// A value for each category. One that is not finite has no bar.
    pub fn series(mut self, name: &str, values: impl IntoIterator<Item = f64>) -> Self {
        self.series.push((name.into(), values.into_iter().take(self.categories.len()).collect()));
        self
    }
}

impl Plot for Bars {
    fn svg(&self) -> anyhow::Result<String> {
        let values = self.series.iter().flat_map(|(_, values)| values).map(|value| value * 1.05);
        let y = self.y_range.clone().unwrap_or_else(|| span(values.chain([0.0])));
        let (floor, width) = (y.start, 0.8 / self.series.len() as f64);
        let series = || self.series.iter().enumerate();
        let frame = Frame {
            title: &self.title,
            x_label: None,
            y_label: &self.y_label,
            x: 0.0..self.categories.len().max(1) as f64,
            y,
            legend: series().map(|(at, (name, _))| (&**name, colour(at), Key::Block)).collect(),
        };
        frame.render(|axes| {
            for (place, (_, values)) in series() {
                let known = values.iter().enumerate().filter(|(_, value)| value.is_finite());
                axes.draw_series(known.map(|(category, value)| {
                    let left = category as f64 + 0.1 + place as f64 * width;
                    Rectangle::new([(left, 0.0), (left + width, *value)], colour(place).filled())
                }))?;
            }
            let step = self.categories.len().div_ceil(MOST_NAMES).max(1);
            for (category, name) in self.categories.iter().enumerate().step_by(step) {
                let name = Text::new(as_text(name), (0, 16), font(15, HPos::Center));
                let foot = EmptyElement::at((category as f64 + 0.5, floor));
                axes.plotting_area().draw(&(foot + name))?;
            }
            Ok(())
        })
    }
}
