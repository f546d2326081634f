//! Reads numbers with either decimal mark, and with or without groups of thousands.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DecimalMark {
    Point,
    Comma,
}

/// Besides whichever of point and comma is not the decimal mark.
const GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];

/// A cell's value under each decimal mark.
pub(super) struct Readings {
    pub point: Option<f64>,
    pub comma: Option<f64>,
}

impl Readings {
    pub fn of(cell: &str) -> Self {
        Self { point: parse(cell, '.', ','), comma: parse(cell, ',', '.') }
    }
}

/// The quick way, for a number that no groups of thousands could explain.
pub(super) fn plain(cell: &str) -> Option<f64> {
    if may_be_grouped(cell) { None } else { finite(cell) }
}

/// Whether the cell ends like `1.234`.
fn may_be_grouped(cell: &str) -> bool {
    cell.as_bytes().iter().rev().nth(3) == Some(&b'.')
}

pub(super) fn finite(cell: &str) -> Option<f64> {
    cell.parse().ok().filter(|value: &f64| value.is_finite())
}

/// The decimal mark that this cell proves, if it does.
pub(super) fn evident_mark(cell: &str) -> Option<DecimalMark> {
    match Readings::of(cell) {
        Readings { point: Some(_), comma: None } => Some(DecimalMark::Point),
        Readings { point: None, comma: Some(_) } => Some(DecimalMark::Comma),
        _ => None,
    }
}

/// What the last digit is worth in a number with an exponent, such as `1.47195E+12`.
pub(super) fn exponent_step(cell: &str) -> Option<f64> {
    let at = cell.bytes().position(|byte| byte.eq_ignore_ascii_case(&b'e'))?;
    let decimals = cell[..at].split_once(['.', ',']).map_or(0, |(_, digits)| digits.len());
    Some(10f64.powf(finite(&cell[at + 1..])? - decimals as f64))
}

fn parse(cell: &str, decimal: char, group: char) -> Option<f64> {
    let (sign, digits) = match cell.strip_prefix(['-', '\u{2212}']) {
        Some(digits) => ("-", digits),
        None => ("", cell),
    };
    let (whole, fraction) = digits.split_once(decimal).unwrap_or((digits, ""));
    let groups: Vec<&str> = whole.split(|c| c == group || GROUP_MARKS.contains(&c)).collect();
    if let [first, rest @ ..] = groups.as_slice()
        && !rest.is_empty()
    {
        let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
        if !leads || rest.iter().any(|group| group.len() != 3) {
            return None;
        }
    }
    let point = if fraction.is_empty() { "" } else { "." };
    finite(&[sign, &groups.concat(), point, fraction].concat())
}
