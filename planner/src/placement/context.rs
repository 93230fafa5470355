//! The fleet, the calendar, the policy and the time that a placement is made against.

use berth_ledger::{Calendar, Devices, Fleet, IsSpared, Ledger, Node, Policy, Time, Timeline, Window};

/// Whether a search may use a node.
pub(crate) type NodeFilter<'a> = &'a dyn Fn(&Node) -> bool;

#[derive(Clone, Copy)]
pub struct PlanContext<'a> {
    pub fleet: &'a Fleet,
    pub calendar: &'a Calendar,
    pub policy: &'a Policy,
    pub now: Time,
    /// For looking up allocations. Its fleet and calendar are the cluster's, while the two above may be a reservation's.
    pub ledger: &'a Ledger,
    /// The preemptible jobs that must not be counted as giving way.
    pub(crate) is_spared: IsSpared<'a>,
    pub(crate) withheld: Option<&'a Withheld<'a>>,
}

/// Devices of one node that count as taken for a window, although the calendar does not show that yet.
pub(crate) struct Withheld<'a> {
    pub timeline: &'a Timeline,
    pub devices: Devices,
    pub window: Window,
}

impl<'a> PlanContext<'a> {
    pub fn of(ledger: &'a Ledger, now: Time) -> Self {
        Self {
            fleet: ledger.fleet(),
            calendar: ledger.calendar(),
            policy: ledger.policy(),
            now,
            ledger,
            is_spared: &|_| false,
            withheld: None,
        }
    }

    pub(crate) fn free_during(&self, timeline: &Timeline, window: Window) -> Devices {
        let mut free = timeline.free_during_sparing(window, self.now, self.is_spared);
        if let Some(withheld) =
            self.withheld.filter(|it| std::ptr::eq(it.timeline, timeline) && it.window.overlaps(window))
        {
            free.cores.subtract(&withheld.devices.cores);
            free.gpus.subtract(&withheld.devices.gpus);
        }
        free
    }
}
