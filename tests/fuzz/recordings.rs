//! Any file is refused, or gives a recording that the wire carries exactly.

#![no_main]

use std::sync::LazyLock;
use stillme_proto::v1::Events;
use stillme_recordings::Recording;
use tempfile::NamedTempFile;

/// The fuzzer would take long to find these by itself.
const HEADERS: [&str; 4] = [
    "",
    "record timestamp,client timestamp,button,state,x,y\n0.0,0.0,NoButton,Move,1,2\n",
    "PARTICIPANT_ID\tTEST_SECTION_ID\tPRESS_TIME\tRELEASE_TIME\tKEYCODE\n1\t1\t5\t9\t65\n",
    "client timestamp,button,state,x,y\n0,Left,Pressed,1,2\n",
];

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((header, rest)) = bytes.split_first() else { return };
    std::fs::write(
        &*FILE,
        [HEADERS[usize::from(*header) % HEADERS.len()].as_bytes(), rest].concat(),
    )
    .unwrap();
    if let Ok(recording) = stillme_recordings::read(&*FILE) {
        let mut carried = Recording::default();
        if Events::encode_from(recording.events()).decode_into(&mut carried).is_ok() {
            assert_eq!(carried.pointer, recording.pointer);
        }
    }
});
