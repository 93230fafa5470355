//! The windows that one user or account has pinned to times of their own choosing.

use imbl::OrdSet;

use crate::base::{AllocationId, Time, Window};
use crate::model::allocation::{AllocationRecord, Phase};
use crate::model::request::Start;

/// What one allocation adds to [`Pinned`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PinnedWindow {
    holder: AllocationId,
    window: Window,
    nodes: u64,
    holds_group: bool,
}

impl PinnedWindow {
    pub fn of(allocation: &AllocationRecord) -> Option<Self> {
        let (submission, request) = (&allocation.submission, allocation.request());
        let placement = allocation.charged_placement().filter(|_| allocation.is_live() && !submission.by_operator)?;
        let names_a_time = request.start != Start::Earliest || request.options.dependencies.delays().next().is_some();
        let is_pinned = !submission.kind.is_job() || matches!(allocation.phase, Phase::Booked(_)) && names_a_time;
        is_pinned.then(|| Self {
            holder: allocation.id,
            window: placement.window,
            nodes: placement.shares.len() as u64,
            holds_group: !placement.claims.groups.is_empty(),
        })
    }

    fn node_ms(self) -> u128 {
        u128::from(self.nodes) * u128::from(self.window.length().millis())
    }
}

/// Reservations that have a window, and booked jobs that asked for a start time or a delay. Jobs inside reservations
/// are left out, and so is whatever an operator submitted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pinned {
    pub by_end: OrdSet<(Time, AllocationId)>,
    /// Each counts once for each of its nodes.
    pub node_windows: u64,
    /// The length of those together.
    pub node_ms: u128,
    /// How many hold a group whole, and so perhaps more nodes than they have shares.
    pub with_groups: u64,
}

impl Pinned {
    pub(crate) fn add(&mut self, pinned: PinnedWindow) {
        self.by_end.insert((pinned.window.end, pinned.holder));
        self.node_windows += pinned.nodes;
        self.node_ms += pinned.node_ms();
        self.with_groups += u64::from(pinned.holds_group);
    }

    pub(crate) fn remove(&mut self, pinned: PinnedWindow) {
        self.by_end.remove(&(pinned.window.end, pinned.holder));
        self.node_windows -= pinned.nodes;
        self.node_ms -= pinned.node_ms();
        self.with_groups -= u64::from(pinned.holds_group);
    }
}
