//! Notices one session in use on two machines at once.

/// Input from another device this soon after the last is simultaneous.
const AT_ONCE_MS: u64 = 15_000;
/// One change is a new device id, and a second may be the old page's last batch.
const LEAST_CHANGES: u8 = 3;
/// Changes that are further apart do not add up.
const FORGOTTEN_AFTER_MS: u64 = 120_000;

#[derive(Debug, Default)]
pub struct DeviceCheck {
    /// The device that was heard last, and when.
    last: Option<(u64, i64)>,
    changes: u8,
    last_change_ms: i64,
}

impl DeviceCheck {
    /// Whether a batch of input from `device` shows two devices taking turns. Device 0 is unknown.
    pub fn arrive(&mut self, device: u64, now_ms: i64) -> bool {
        if device == 0 {
            return false;
        }
        let changed = self.last.replace((device, now_ms)).is_some_and(|(other, heard_ms)| {
            other != device && now_ms.abs_diff(heard_ms) <= AT_ONCE_MS
        });
        if changed {
            let adds_up = now_ms.abs_diff(self.last_change_ms) <= FORGOTTEN_AFTER_MS;
            self.changes = if adds_up { self.changes.saturating_add(1) } else { 1 };
            self.last_change_ms = now_ms;
        }
        changed && self.changes >= LEAST_CHANGES
    }
}
