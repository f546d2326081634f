//! Finds a table's header and separator.

use crate::Fault;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many lines, apart from empty ones, may be the header.
const LINES_SEARCHED: usize = 30;
const BYTES_SEARCHED: usize = 1 << 18;

/// The offset and separator of the first line that has the most of `names`.
pub(super) fn find(text: &str, names: &[&str]) -> Result<(usize, u8), Fault> {
    let top = &text[..text.floor_char_boundary(BYTES_SEARCHED)];
    let mut next = 0;
    let lines = top.split_inclusive(['\r', '\n']).map(|line| {
        next += line.len();
        (next - line.len(), line)
    });
    let (mut best, mut most) = (None, 0);
    for (start, line) in lines.filter(|(_, line)| !line.trim().is_empty()).take(LINES_SEARCHED) {
        // UTF-16 without its mark has a NUL beside each letter, and would otherwise match.
        if most == 0 && line.contains('\0') {
            return Err(Fault::NotText);
        }
        for separator in SEPARATORS {
            let cells = line.split(char::from(separator));
            let known = cells.filter(|cell| names.iter().any(|name| same_name(cell, name))).count();
            if known > most {
                (best, most) = (Some((start, separator)), known);
            }
        }
    }
    best.ok_or_else(|| Fault::NoHeader(names.join(", ")))
}

/// Compares letters and digits alone, so `Client Timestamp` is `client_timestamp`.
pub(super) fn same_name(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    letters(one).eq(letters(other))
}
