//! Times discovery, and the scoring of a window, on simulated users.
//!
//! `cargo run -p stillme-groups --example discovery_benchmark [USERS]`

#[path = "../tests/simulated/mod.rs"]
mod simulated;

use simulated::{CAREFUL, HASTY, SLOW, Style};
use std::{error::Error, hint::black_box, sync::Arc, time::Instant};
use stillme_engine::WindowPolicy;
use stillme_groups::classifier::ClassifierKind;
use stillme_groups::{GroupSettings, clustering::Clustering, discover};

const ITEMS: usize = 260;

fn main() -> Result<(), Box<dyn Error>> {
    let users: usize = std::env::args().nth(1).map_or(Ok(10_000), |users| users.parse())?;
    let application = simulated::application(5)?;
    // Personal paces make the groups overlap, which is the costly case for trees and the SVM.
    let style = |user: usize| {
        let (seconds, care) = [HASTY, HASTY, CAREFUL, SLOW][user % 4];
        (seconds * (0.5 * (user as f64).sin()).exp(), care)
    };
    let styles: Vec<Style> = (0..users).map(style).collect();
    let people = simulated::people(&application, &styles, ITEMS, 0);
    let members = simulated::members(&people, 0);
    let rows: Vec<Vec<f32>> = people.iter().take(20).flat_map(|person| person.rows()).collect();
    println!("{users} simulated users with {ITEMS} items each");

    let runs = [
        (Clustering::KMeans, None),
        (Clustering::Agglomerative, Some(ClassifierKind::NearestNeighbours)),
        (Clustering::MeanShift, Some(ClassifierKind::RandomForest)),
    ];
    for (clustering, classifier) in runs {
        let settings = GroupSettings { clustering, classifier, ..GroupSettings::default() };
        let start = Instant::now();
        let found = discover(&members, None, &application, &settings, &WindowPolicy::default())?;
        let seconds = start.elapsed().as_secs_f64();
        let model = Arc::new(found.model);
        let scorer = model.scorer(Some("group-1"), None).ok_or("group-1 is not distinct")?;
        let start = Instant::now();
        black_box(rows.iter().map(|row| scorer.log_odds(row)).sum::<f32>());
        println!(
            "{clustering:?}, {} ({}): {seconds:.1} s, groups of {:?}, {} bytes, {:.2} µs a window",
            model.quality().classifier.name(),
            if classifier.is_some() { "fixed" } else { "best of seven" },
            model.groups().iter().map(|group| group.members).collect::<Vec<_>>(),
            postcard::to_stdvec(&model)?.len(),
            start.elapsed().as_secs_f64() * 1e6 / rows.len() as f64,
        );
    }
    Ok(())
}
