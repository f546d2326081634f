//! With thousands of sessions, each is out of the cache by its next batch.

const LINE_BYTES: usize = 64;
const FIRST_LEVEL: i32 = 0;

/// Starts loading `value` into the cache, without waiting for it.
#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    let skew = start.addr() % LINE_BYTES;
    for line in 0..(skew + size_of_val(value)).div_ceil(LINE_BYTES) {
        let address = start.wrapping_sub(skew).wrapping_add(line * LINE_BYTES);
        branches::prefetch_read_data::<u8, FIRST_LEVEL>(address);
    }
}
