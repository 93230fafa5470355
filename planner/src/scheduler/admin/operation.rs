//! What an operator can order for a node or one of its GPUs.

use berth_ledger::Time;

/// `gpu` is a UUID or an index. `None` means the whole node.
#[derive(Clone, Debug)]
pub enum NodeOperation {
    Drain {
        gpu: Option<String>,
        reason: String,
    },
    /// Drains for one window only, which is booked in the calendar. No `start` means now.
    DrainFor {
        gpu: Option<String>,
        reason: String,
        start: Option<Time>,
        until: Time,
    },
    Resume {
        gpu: Option<String>,
    },
    DeclareDead,
    Remove,
}
