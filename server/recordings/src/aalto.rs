//! The Aalto layout. The columns of typed text are never read, and a key code becomes its class at
//! once.

use std::collections::HashMap;

use stillme_events::{KeyClass, Keystroke, Recording};

use crate::ReadError;
use crate::table::{Column, Row, Table};

const SECTION: &str = "TEST_SECTION_ID";
const PRESS: &str = "PRESS_TIME";
const RELEASE: &str = "RELEASE_TIME";
const KEY_CODE: &str = "KEYCODE";
pub(crate) const COLUMNS: [&str; 4] = [SECTION, PRESS, RELEASE, KEY_CODE];

const MOST_KEYS_PER_MS: f64 = 1.0;

pub(crate) fn read(mut table: Table) -> Result<Recording, ReadError> {
    let columns = Columns::find(&table)?;
    let mut keys = Vec::new();
    while let Some(row) = table.next_row()? {
        keys.push(columns.keystroke(&row)?);
    }
    table.check_pace(keys.iter().map(|key| key.press_ms), MOST_KEYS_PER_MS)?;
    Ok(Recording { keys, ..Recording::default() })
}

pub(crate) fn read_sentences(mut table: Table) -> Result<Vec<Recording>, ReadError> {
    let columns = Columns::find(&table)?;
    let section = table.column(&[SECTION])?.private();
    let mut places = HashMap::new();
    let mut sentences = Vec::new();
    while let Some(row) = table.next_row()? {
        let place = *places.entry(row.number(section)?.to_bits()).or_insert_with(|| {
            sentences.push(Recording::default());
            sentences.len() - 1
        });
        sentences[place].keys.push(columns.keystroke(&row)?);
    }
    Ok(sentences)
}

struct Columns {
    press: Column,
    release: Column,
    key_code: Column,
}

impl Columns {
    /// All are private: in a row whose cells have slipped, any of them may hold typed text.
    fn find(table: &Table) -> Result<Self, ReadError> {
        let column = |name| table.column(&[name]).map(Column::private);
        Ok(Self { press: column(PRESS)?, release: column(RELEASE)?, key_code: column(KEY_CODE)? })
    }

    fn keystroke(&self, row: &Row<'_>) -> Result<Keystroke, ReadError> {
        let press_ms = row.time_ms(self.press, 1.0)?;
        let hold_ms = if row.is_missing(self.release) {
            None
        } else {
            // The wire's holds are signed 32-bit numbers.
            let hold = i32::try_from(row.time_ms(self.release, 1.0)? - press_ms);
            hold.ok().and_then(|hold| hold.try_into().ok())
        };
        let class = row.optional_number(self.key_code)?.map_or(KeyClass::Other, class);
        Ok(Keystroke { press_ms, hold_ms, class })
    }
}

/// By JavaScript's `keyCode`, with the codes that Firefox gives to signs.
fn class(key_code: f64) -> KeyClass {
    match key_code as u32 {
        32 => KeyClass::Space,
        8 | 46 => KeyClass::Backspace,
        16..=18 | 20 | 91..=93 | 224 | 225 => KeyClass::Modifier,
        9 | 33..=40 => KeyClass::Navigation,
        48..=90 | 96..=111 | 160..=176 | 186..=223 | 226 => KeyClass::Character,
        _ => KeyClass::Other,
    }
}
