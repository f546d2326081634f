//! The decoder of pointer events that is written by hand does what the generated one does.

#![cfg(test)]

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::{Message, bytes::Buf};
use stillme_proto::{stock, v1};

/// Fields of this message and beyond, packed or not, with numbers of any length, some cut short.
fn fields() -> impl Strategy<Value = Vec<u8>> {
    let number =
        (vec(0x80..=0xffu8, 0..11), prop_oneof![9 => 0..0x80u8, 1 => any::<u8>()], 0..11usize)
            .prop_map(|(head, last, most)| [&head[..head.len().min(most)], &[last]].concat());
    let field = (1..9u8, prop_oneof![6 => Just(2u8), 1 => 0..6u8], vec(number, 0..4));
    let field = field.prop_map(|(tag, wire, numbers)| match (wire, numbers.concat()) {
        (2, body) => [vec![tag << 3 | wire, body.len() as u8], body].concat(),
        (_, body) => [vec![tag << 3 | wire], body].concat(),
    });
    vec(field, 0..4).prop_map(|fields| fields.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn both_read_and_write_the_same(bytes in fields(), cut in 0..40usize) {
        let (head, tail) = bytes.split_at(cut.min(bytes.len()));
        let expected = stock::PointerEvents::decode(&*bytes).ok().map(|it| it.encode_to_vec());
        for ours in [v1::PointerEvents::decode(&*bytes), Message::decode(head.chain(tail))] {
            let ours = ours.ok().map(|it| (it.encoded_len(), it.encode_to_vec()));
            prop_assert_eq!(ours, expected.clone().map(|bytes| (bytes.len(), bytes)));
        }
    }
}
