//! How much the leader does in one turn, before new requests, agents' news and due starts are looked at again (G8).

/// In units of [`work`](berth_ledger::work): about 25 ms. A stage that has spent its share finishes only the step that
/// it has begun.
pub const TURN_BUDGET: u64 = 1 << 20;

/// The most that one entry spends on moving other bookings, which must all move together or not at all. It is enough
/// for about a thousand small ones.
pub(super) const MAX_MOVING_WORK: u64 = 2 * TURN_BUDGET;
