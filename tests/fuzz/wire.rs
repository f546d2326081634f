//! Any batch is refused, or gives finite features.

#![no_main]

use prost::Message;
use stillme_features::{FeatureSet, Samples};
use stillme_proto::v1::EventBatch;
use stillme_recordings::Recording;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(events) = EventBatch::decode(bytes).ok().and_then(|batch| batch.events) else {
        return;
    };
    let mut recording = Recording::default();
    if events.decode_into(&mut recording).is_ok() {
        let samples =
            stillme_engine::offline::samples(recording.events(), FeatureSet::Distribution, None);
        assert!(samples.iter().flat_map(Samples::rows).flatten().all(f32::is_finite));
    }
});
