//! `stillme.v1.PointerEvents`, which is most of the traffic.
//!
//! The generated decoder asks the transport's buffer for each number, and grows each column from
//! nothing. This one reads a column in one pass over its bytes, and is otherwise the same.

use crate::v1::PointerType;
use prost::bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType, float, int32, sint32, sint64, uint32};
use prost::{DecodeError, Message};

/// Columns with one entry for each event. `events.proto` describes them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PointerEvents {
    pub actions: Vec<i32>,
    pub time_deltas_ms: Vec<i64>,
    pub x_deltas: Vec<i32>,
    pub y_deltas: Vec<i32>,
    pub unknown_positions: Vec<u32>,
    pub pointer_type: i32,
    pub scale: f32,
}

impl PointerEvents {
    /// An unknown value reads as unspecified.
    pub fn pointer_type(&self) -> PointerType {
        PointerType::try_from(self.pointer_type).unwrap_or_default()
    }
}

impl Message for PointerEvents {
    fn encode_raw(&self, buf: &mut impl BufMut) {
        int32::encode_packed(1, &self.actions, buf);
        sint64::encode_packed(2, &self.time_deltas_ms, buf);
        sint32::encode_packed(3, &self.x_deltas, buf);
        sint32::encode_packed(4, &self.y_deltas, buf);
        uint32::encode_packed(5, &self.unknown_positions, buf);
        if self.pointer_type != 0 {
            int32::encode(6, &self.pointer_type, buf);
        }
        if self.scale != 0.0 {
            float::encode(7, &self.scale, buf);
        }
    }

    fn encoded_len(&self) -> usize {
        int32::encoded_len_packed(1, &self.actions)
            + sint64::encoded_len_packed(2, &self.time_deltas_ms)
            + sint32::encoded_len_packed(3, &self.x_deltas)
            + sint32::encoded_len_packed(4, &self.y_deltas)
            + uint32::encoded_len_packed(5, &self.unknown_positions)
            + usize::from(self.pointer_type != 0) * int32::encoded_len(6, &self.pointer_type)
            + usize::from(self.scale != 0.0) * float::encoded_len(7, &self.scale)
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire: WireType,
        buf: &mut impl Buf,
        ctx: DecodeContext,
    ) -> Result<(), DecodeError> {
        let signed = |raw: u64| (raw >> 1) as i64 ^ -((raw & 1) as i64);
        let pixels = |raw: u64| signed(u64::from(raw as u32)) as i32;
        match tag {
            1 if read_packed(wire, buf, &mut self.actions, |raw| raw as i32) => Ok(()),
            2 if read_packed(wire, buf, &mut self.time_deltas_ms, signed) => Ok(()),
            3 if read_packed(wire, buf, &mut self.x_deltas, pixels) => Ok(()),
            4 if read_packed(wire, buf, &mut self.y_deltas, pixels) => Ok(()),
            1 => int32::merge_repeated(wire, &mut self.actions, buf, ctx),
            2 => sint64::merge_repeated(wire, &mut self.time_deltas_ms, buf, ctx),
            3 => sint32::merge_repeated(wire, &mut self.x_deltas, buf, ctx),
            4 => sint32::merge_repeated(wire, &mut self.y_deltas, buf, ctx),
            5 => uint32::merge_repeated(wire, &mut self.unknown_positions, buf, ctx),
            6 => int32::merge(wire, &mut self.pointer_type, buf, ctx),
            7 => float::merge(wire, &mut self.scale, buf, ctx),
            _ => encoding::skip_field(wire, tag, buf, ctx),
        }
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// Reads a column that is packed, in one piece and well formed. Any other is left to prost.
#[inline]
fn read_packed<T: Copy + Default>(
    wire: WireType,
    buf: &mut impl Buf,
    column: &mut Vec<T>,
    convert: impl Fn(u64) -> T,
) -> bool {
    let mut rest = buf.chunk();
    if wire != WireType::LengthDelimited || !column.is_empty() {
        return false;
    }
    let len = prost::decode_length_delimiter(&mut rest).ok();
    let Some(bytes) = len.and_then(|len| rest.get(..len)) else { return false };

    // Each byte writes the number so far, and its last moves on. Nothing branches on its length.
    let mut values = vec![T::default(); bytes.len()];
    let (mut count, mut raw, mut shift, mut longest) = (0, 0u64, 0u32, 0);
    for &byte in bytes {
        raw |= u64::from(byte & 0x7f).wrapping_shl(shift);
        values[count] = convert(raw);
        longest = longest.max(shift);
        let goes_on = (byte as i8 >> 7) as i64;
        count += (1 + goes_on) as usize;
        (raw, shift) = (raw & goes_on as u64, shift.wrapping_add(7) & goes_on as u32);
    }
    // A tenth byte may overflow, and a number may be cut short.
    if longest >= 63 || shift != 0 {
        return false;
    }
    let read = buf.chunk().len() - rest.len() + bytes.len();
    buf.advance(read);
    values.truncate(count);
    *column = values;
    true
}
