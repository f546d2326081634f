//! SVG plots.
//!
//! Build a [`Chart`] of lines or [`Bars`] of categories, and [`save`](Plot::save) it.

mod bars;
mod chart;
mod frame;
mod trace;

pub use bars::Bars;
pub use chart::Chart;
pub use trace::{TracePoint, trace};

use anyhow::Context;
use std::path::Path;

pub trait Plot {
    fn svg(&self) -> anyhow::Result<String>;

    /// Writes the SVG file, and makes its folder if need be.
    fn save(&self, path: &Path) -> anyhow::Result<()> {
        let svg = self.svg()?;
        std::fs::create_dir_all(path.parent().unwrap_or(Path::new("")))
            .and_then(|()| std::fs::write(path, svg))
            .with_context(|| format!("cannot write the plot {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        let name = "<script>&\u{1b}";
        let chart = Chart::new(name, name, name).line(name, [(0.0, 0.0), (1.0, 1.0)]);
        let bars = Bars::new(name, name, [name]).series(name, [1.0]);
        for svg in [chart.svg().unwrap(), bars.svg().unwrap()] {
            assert_eq!(svg.matches("&lt;script&gt;&amp;\u{fffd}").count(), 4);
            assert!(!svg.contains("<script") && !svg.contains('\u{1b}'));
        }
    }

    #[test]
    fn plots_without_usable_values_still_draw() {
        let chart = || Chart::new("title", "x", "y");
        let plots: [&dyn Plot; 5] = [
            &chart(),
            &chart().line("point", [(3.0, 3.0)]),
            &chart().line("holes", [(0.0, f64::NAN), (f64::INFINITY, 1.0)]),
            &Bars::new("title", "y", [""; 0]),
            &Bars::new("title", "y", ["a"]).series("unknown", [f64::NAN]),
        ];
        for plot in plots {
            let svg = plot.svg().unwrap();
            assert!(svg.contains("title") && !svg.contains("NaN"));
        }
    }
}
