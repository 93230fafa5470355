//! What has come free, so that only the work which it could help is tried again.

use std::collections::BTreeSet;

use berth_ledger::{
    AllocationDiff, Claims, Kind, Ledger, NodeName, Payer, Phase, START_TOLERANCE, Share, Time, Window,
};

#[derive(Default)]
pub struct Freed {
    /// Something has changed that may matter on any node, such as the policy or a pool.
    pub is_everywhere: bool,
    pub nodes: BTreeSet<NodeName>,
    /// Those who have a cap on GPUs, and now keep fewer.
    pub capped_payers: BTreeSet<Payer>,
    /// It covers all the time in which there is more room than before.
    pub time: Option<Window>,
}

/// The shortest window that covers both.
pub fn widened(window: Option<Window>, other: Window) -> Option<Window> {
    let window = window.unwrap_or(other);
    Some(Window { start: window.start.min(other.start), end: window.end.max(other.end) })
}

impl Freed {
    pub(super) fn is_empty(&self) -> bool {
        self.time.is_none() && self.nodes.is_empty()
    }

    pub(super) fn add_everything(&mut self) {
        (self.is_everywhere, self.time) = (true, Some(Window::ALWAYS));
    }

    pub(super) fn add_node(&mut self, node: NodeName) {
        self.nodes.insert(node);
        self.time = Some(Window::ALWAYS);
    }

    /// True if the allocation has given up any devices, or is about to.
    pub(super) fn add_change(&mut self, ledger: &Ledger, AllocationDiff { before, after }: &AllocationDiff) -> bool {
        let Some((before, old)) = before.as_ref().and_then(|before| Some((before, before.placement()?))) else {
            return false;
        };
        let node_of = |share: &Share| share.node.clone();
        let has_moved = after.placement() != Some(old);
        if !has_moved && matches!(after.phase, Phase::Booked(_) | Phase::Running(_)) {
            // The jobs inside a reservation wait for its start as they would for a release.
            if after.submission.kind == Kind::Reservation && before.run().is_none() && after.run().is_some() {
                self.nodes.extend(after.held_shares().map(node_of));
            }
            return false;
        }
        // Both lists are in the placement's order.
        let mut kept = after.held_shares().filter(|_| !has_moved && after.is_live()).peekable();
        let released = before.held_shares().filter(|share| kept.next_if(|kept| kept.node == share.node).is_none());
        self.nodes.extend(released.map(node_of));

        let is_capped = |payer: &Payer| ledger.policy().sharing.entitlement(payer).caps.gpus.is_some();
        self.capped_payers.extend(before.submission.payers().filter(is_capped));
        self.is_everywhere |= old.claims != Claims::default();
        // What is overdue keeps its devices for all time to come.
        let was_overdue = before.run().is_some() && old.window.end + START_TOLERANCE <= ledger.header().time;
        self.time =
            widened(self.time, Window { end: if was_overdue { Time::MAX } else { old.window.end }, ..old.window });
        true
    }
}
