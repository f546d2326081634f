//! No bytes make the decoder of a stored model panic or run out of memory. In the store, it only
//! ever sees bytes whose seal has been checked.

#![no_main]

use postcard::from_bytes;
use stillme_engine::{Lesson, ReplayMemory, Standing};
use stillme_models::population::{Population, Profile};
use stillme_models::{Corpus, paper::Classifier};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match bytes {
        [0, rest @ ..] => drop(from_bytes::<Population>(rest)),
        [1, rest @ ..] => drop(from_bytes::<Profile>(rest)),
        [2, rest @ ..] => drop(from_bytes::<Classifier>(rest)),
        [3, rest @ ..] => drop(from_bytes::<Corpus>(rest)),
        [4, rest @ ..] => drop(from_bytes::<ReplayMemory>(rest)),
        _ => drop(from_bytes::<(Standing, Lesson)>(bytes)),
    }
});
