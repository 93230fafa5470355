//! How ledger time has moved against the true time.

use crate::time::Millis;

#[derive(Default)]
pub struct TimeHistory {
    /// The furthest that any leader has rightly been ahead of the true time.
    pub furthest_ahead: i64,
    pub checked: Millis,
    /// When an operator last accepted the time. That steps ledger time, and with it every window.
    pub accepted: Option<Millis>,
    /// When a dispute last ended, or ledger time stepped in one.
    pub settled: Option<Millis>,
}
