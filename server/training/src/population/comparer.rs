//! Fits the uncalibrated model, and one person's template in it.

use super::embedding;
use super::person::Person;
use super::space::{Scatter, Shrinkage, direction};
use crate::Unfit;
use stillme_features::FeatureSet;
use stillme_features::distribution::{BEHAVIOUR_LEN, ROW_LEN, STEADY_LEN};
use stillme_models::population::{Blend, Comparer, Home, Steady, Template};

/// `people` is not empty. `embedding_weight` is from 0, for no network, to 1.
pub(super) fn fit(
    features: FeatureSet,
    people: &[Person],
    embedding_weight: f32,
) -> Result<Comparer, Unfit> {
    let is_pointer = features == FeatureSet::Distribution;
    let row_len = if is_pointer { ROW_LEN } else { people[0].row_len };
    people[0].check_row_len(row_len)?;
    let (columns, shrinkage) = match is_pointer {
        true => (BEHAVIOUR_LEN, Shrinkage { same_unit: true, between: 1.0 }),
        false => (row_len, Shrinkage { same_unit: false, between: 0.3 }),
    };
    let scatter = Scatter::of(people, columns)?;
    let has_others = people.len() > 1;
    let steady = (is_pointer && has_others).then(|| scatter.space(STEADY_LEN, shrinkage));
    let embedding = (embedding_weight > 0.0).then(|| embedding::fit(people, &scatter));
    Ok(Comparer {
        features,
        row_len,
        whole: scatter.space(columns, shrinkage)?,
        steady: steady.transpose()?,
        embedding: embedding.transpose()?,
        blend: Blend {
            direction: if has_others { 1.0 - 0.7 * embedding_weight } else { 0.0 },
            nearness: if people.len() < 6 || !is_pointer { 1.0 } else { 0.0 },
            embedding: embedding_weight,
        },
    })
}

pub(super) fn template(
    comparer: &Comparer,
    person: &Person,
    seat: Option<usize>,
) -> Result<Template, Unfit> {
    let mean = person.mean(comparer.whole.centre.len());
    let home = (comparer.blend.nearness > 0.0).then(|| {
        let mean = mean.to_vec();
        let distances = person.rows().map(|row| comparer.whole.squared_distance(row, &mean).ln());
        Home { usual_distance: distances.sum::<f32>() / person.len() as f32, mean }
    });
    let steady = comparer.steady.as_ref().zip(known_log_intervals(comparer, person));
    let steady = steady.map(|(space, known_log_intervals)| {
        direction(space, &mean).map(|direction| Steady { direction, known_log_intervals })
    });
    Ok(Template {
        direction: direction(&comparer.whole, &mean)?,
        home,
        place: comparer.embedding.as_ref().map(|network| embedding::place(network, person)),
        seat,
        steady: steady.transpose()?,
    })
}

fn known_log_intervals(
    comparer: &Comparer,
    person: &Person,
) -> Option<std::ops::RangeInclusive<f32>> {
    const MARGIN_OCTAVES: f32 = 0.3;
    let mut intervals: Vec<f32> =
        person.rows().filter_map(|row| comparer.extent(row)?.log_interval).collect();
    intervals.sort_by(f32::total_cmp);
    let strays = intervals.len() / 20;
    let (low, high) = (intervals.get(strays)?, intervals.iter().nth_back(strays)?);
    Some(low - MARGIN_OCTAVES..=high + MARGIN_OCTAVES)
}
