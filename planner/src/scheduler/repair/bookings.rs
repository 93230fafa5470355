//! Finds the bookings that no longer fit their nodes, and decides when each must move.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use berth_ledger::work::{self, Budget, Work};
use berth_ledger::{
    AllocationId, ExceptionCause, FitError, Kind, Ledger, MoveCause, NodeName, Phase, START_TOLERANCE, Span, Time,
    Window,
};

use super::gpu_swaps::swap_faulty_gpus;
use super::rebook::{Urgency, place_again, unbook_with_jobs_inside};
use crate::scheduler::lifecycle::{MoveError, after_restore, cause_of_unfit, waive_promise_once};
use crate::scheduler::node_condition::node_is;
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::{Freed, LedgerView, widened};
use crate::share::denied_access;

/// A booking on a silent node looks for other devices once its start is this near.
const EARLY_REPAIR_LEAD: Span = Span::from_secs(120);

/// Visits the troubled nodes in turn, one booking at a step.
#[derive(Default)]
pub struct Repairs {
    /// Each with the time in which there may be more room than at its last visit. `None` looks only at its GPUs.
    to_visit: BTreeMap<NodeName, Option<Window>>,
    visit: Option<Visit>,
    last_visited: Option<NodeName>,
    /// The nodes on which something is left to repair.
    left: BTreeMap<NodeName, Wait>,
    /// Since the last round.
    freed: Option<Window>,
    was_mass_silence: bool,
}

struct Visit {
    node: NodeName,
    room: Window,
    /// The last is next.
    bookings: Vec<AllocationId>,
}

/// What could let a repair that is left over succeed, other than a change to its node.
#[derive(Default)]
struct Wait {
    /// Room at some time within this.
    room: Option<Window>,
    until: Option<Time>,
    /// The end of the time for which a silent node is waited for.
    silence_grace: bool,
    /// The end of whatever keeps a running reservation from swapping a GPU.
    swap: bool,
}

#[derive(PartialEq, Eq)]
pub enum Repaired {
    NoRoom,
    /// It was moved, or was not searched for.
    Otherwise,
}

impl Repairs {
    pub fn note_freed(&mut self, freed: &Freed) {
        self.freed = freed.time.map_or(self.freed, |time| widened(self.freed, time));
    }

    pub fn begin_round(&mut self, view: &mut LedgerView, sessions: &NodeSessions) {
        let (timers, freed) = (sessions.timers(), self.freed.take());
        let has_silence_eased =
            std::mem::replace(&mut self.was_mass_silence, timers.is_mass_silence()) && !self.was_mass_silence;
        let troubled = view.agenda_mut().take_troubled_nodes();
        work::count(Work::Lookup, troubled.len() + self.left.len());
        self.to_visit.extend(troubled.into_iter().map(|node| (node, Some(Window::ALWAYS))));
        for (node, wait) in &self.left {
            let is_time = has_silence_eased
                || wait.until.is_some_and(|until| until <= view.now())
                || wait.silence_grace && timers.is_past_silence_grace(node);
            let useful = freed.filter(|&freed| wait.room.is_some_and(|wanted| wanted.overlaps(freed)));
            let room = if is_time { Some(Window::ALWAYS) } else { useful };
            if room.is_some() || wait.swap {
                let known = self.to_visit.entry(node.clone()).or_default();
                *known = room.map_or(*known, |room| widened(*known, room));
            }
        }
    }

    /// True if there may be more to do at once.
    pub fn run(&mut self, view: &mut LedgerView, sessions: &NodeSessions, budget: Budget) -> bool {
        let is_mass_silence = LazyCell::new(|| sessions.timers().is_mass_silence());
        budget.run(|| {
            if let Some(Visit { node, room, bookings }) = &mut self.visit
                && let Some(id) = bookings.pop()
            {
                let mut wait = self.left.remove(node).unwrap_or_default();
                repair_if_unfit(view, sessions, (id, node), *room, *is_mass_silence, &mut wait);
                self.left.extend(wait.is_for_anything().then(|| (node.clone(), wait)));
                return true;
            }
            self.begin_visit(view, sessions)
        })
    }

    /// False if no node is left to visit.
    fn begin_visit(&mut self, view: &mut LedgerView, sessions: &NodeSessions) -> bool {
        // The nodes are visited in a circle, since a round may add the first again before the last is reached.
        let later = self.last_visited.take().and_then(|last| self.to_visit.range((Excluded(last), Unbounded)).next());
        let Some(node) = later.or(self.to_visit.first_key_value()).map(|(node, _)| node.clone()) else { return false };
        let room = self.to_visit.remove(&node).flatten();
        let earlier = self.left.remove(&node).filter(|_| room.is_none());
        let wait = Wait { swap: swap_faulty_gpus(view, sessions, &node), ..earlier.unwrap_or_default() };
        self.left.extend(wait.is_for_anything().then(|| (node.clone(), wait)));
        self.visit = room.map(|room| Visit { bookings: bookings_on(view.ledger(), &node), node: node.clone(), room });
        self.last_visited = Some(node);
        true
    }
}

impl Wait {
    fn is_for_anything(&self) -> bool {
        self.room.is_some() || self.until.is_some() || self.silence_grace || self.swap
    }
}

/// The one to repair first comes last.
pub fn bookings_on(ledger: &Ledger, node: &NodeName) -> Vec<AllocationId> {
    let mut ids = Vec::from_iter(ledger.holders(node).filter(|holder| holder.run().is_none()).map(|holder| holder.id));
    ids.reverse();
    ids
}

/// For a caller that waits. Whatever stays is left to [`Repairs`].
pub fn move_off_if_unfit(view: &mut LedgerView, sessions: &NodeSessions, id: AllocationId, node: &NodeName) {
    repair_if_unfit(view, sessions, (id, node), Window::ALWAYS, false, &mut Wait::default());
}

/// It searches only for a booking that could use the time of `room`. If the booking stays, `wait` learns what for.
fn repair_if_unfit(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    (id, node): (AllocationId, &NodeName),
    room: Window,
    is_mass_silence: bool,
    wait: &mut Wait,
) {
    let Some((unfit, window)) = why_unfit(view.ledger(), id, node) else { return };
    let is_given_up = node_is(view.ledger(), node, |condition| condition.is_given_up());
    let is_in_grace =
        matches!(unfit, FitError::SilentNode(_)) && !is_given_up && !sessions.timers().is_past_silence_grace(node);
    let may_pass = is_in_grace || matches!(unfit, FitError::StrayWork(_));
    wait.silence_grace |= is_in_grace;
    let first_try = if may_pass { window.start - EARLY_REPAIR_LEAD } else { Time::MIN };
    if first_try > view.now() {
        wait.until = Some(wait.until.map_or(first_try, |until| until.min(first_try)));
        return;
    }
    let is_fixed = view.ledger().allocation(id).is_some_and(|booked| booked.submission.is_fixed());
    let wanted = if is_fixed { window } else { Window::ALWAYS };
    if wanted.overlaps(room) && !(may_pass && is_mass_silence) {
        let urgency = if may_pass { Urgency::WithinPromise } else { Urgency::MayBreakPromise };
        repair_booking(view, sessions, id, cause_of_unfit(view.ledger().fleet(), &unfit), urgency);
    }
    if why_unfit(view.ledger(), id, node).is_some() {
        wait.room = widened(wait.room, wanted);
    }
}

/// Places one booking again. If there is nowhere for it to go, it stays as it is.
pub fn repair_booking(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    id: AllocationId,
    cause: ExceptionCause,
    urgency: Urgency,
) -> Repaired {
    let Some(allocation) = view.ledger().allocation(id).cloned() else { return Repaired::Otherwise };
    let Phase::Booked(old) = &allocation.phase else { return Repaired::Otherwise };
    if allocation.submission.is_fixed() {
        // It may have started since the backup, on the nodes that have yet to say so.
        if old.window.start <= view.now() && after_restore::is_on_awaited_node(view.ledger(), sessions, &allocation) {
            return Repaired::Otherwise;
        }
        if view.now() > old.window.start + START_TOLERANCE {
            view.decide_or_report(|transaction| waive_promise_once(transaction, id, cause));
        }
    }
    let moved = view.decide(|transaction| {
        let inside = unbook_with_jobs_inside(transaction, id, MoveCause::Repair(cause))?;
        place_again(transaction, sessions, &allocation, &inside, cause, urgency)
    });
    match moved {
        Err(MoveError::NoPlacement) => return Repaired::NoRoom,
        Err(MoveError::Refused(error)) => view.report_refused_plan(id, &error),
        Ok(()) => {}
    }
    Repaired::Otherwise
}

/// Why a booking could not start on this node as things are, and its window.
fn why_unfit(ledger: &Ledger, id: AllocationId, node: &NodeName) -> Option<(FitError, Window)> {
    let allocation = ledger.allocation(id).filter(|allocation| allocation.submission.kind != Kind::Maintenance)?;
    let Phase::Booked(placement) = &allocation.phase else { return None };
    let scope = ledger.scope(allocation.request().options.within).ok()?;
    let share = &placement.shares[placement.share_index(node)?];
    let unfit = if denied_access(ledger, allocation, placement).is_some() {
        FitError::NoAccess(node.clone())
    } else if let Err(unfit) = scope.fleet().check_fit(share, &allocation.request().resources) {
        unfit
    } else {
        // Each share may fit a node that has lost memory, while together they do not.
        let (located, _, timeline) = scope.locate(share).ok()?;
        let peak_mib = timeline.peak_memory_mib(placement.window, Time::MIN);
        (peak_mib > located.spec.bookable_memory_mib()).then(|| FitError::Mismatch(node.clone()))?
    };
    Some((unfit, placement.window))
}
