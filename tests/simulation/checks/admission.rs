//! G8: the policy binds on every way in, and until a job starts.

use berth_ledger::{Allocation, AllocationDiff, AllocationId, EndState, Kind, Phase, Span};

use super::checker::Checker;
use super::violation::Violation;
use crate::call::{Call, Op, USERS};
use crate::stats::Seen;

impl Checker {
    pub(super) fn check_admission(&mut self, AllocationDiff { before, after }: &AllocationDiff, call: Option<&Call>) {
        let asked = call.map(|call| &call.op);
        let is_waiting = after.waiting_jobs() > 0;
        let is_asked_for = match asked {
            Some(Op::Create(..)) => before.is_none() && after.request().options.task.is_none(),
            Some(Op::Requeue(_) | Op::RequeueFailed(_)) => before.is_none() && is_waiting,
            Some(Op::NewLimit(id, _) | Op::Extend(id, _)) => {
                *id == after.id && before.as_ref().is_some_and(|before| before.request().limit != after.request().limit)
            }
            _ => false,
        };
        if is_asked_for && after.submission.kind != Kind::Maintenance && after.request().options.within.is_none() {
            self.check_limit(after, !matches!(asked, Some(Op::Create(..))));
        }
        let was_promised = before.as_ref().is_some_and(|before| before.promise.is_some() || before.attempt > 0);
        let is_bound = match call.filter(|call| is_asked_for && matches!(call.op, Op::Extend(..))) {
            Some(extension) => !extension.write.is_operator,
            None => after.promise.is_some() && !was_promised && after.submission.user.as_str() != USERS[0],
        };
        if is_bound && after.submission.kind == Kind::Reservation {
            self.check_reserved_time(after);
        }
        if after.attempt > before.as_ref().map_or(0, |before| before.attempt) && after.run().is_some() {
            self.check_access(after);
        }
    }

    fn check_limit(&mut self, asked: &Allocation, is_known: bool) {
        let (limit, most) = (asked.request().limit, self.ledger.policy().max_limit);
        self.stats.see_if(is_known && most < Span::from_secs(60), Seen::AdmittedUnderLowerLimits);
        if limit > most {
            self.violation(Violation::PastPolicy, format!("allocation {} gets {limit}, and may have {most}", asked.id));
        }
    }

    /// Counts reservations by their own GPUs alone, which is the least that the product counts them for.
    fn check_reserved_time(&mut self, asked: &Allocation) {
        let (user, now) = (&asked.submission.user, self.ledger.header().time);
        let own = self.ledger.allocations_from(AllocationId(0)).filter(|live| {
            (&live.submission.kind, &live.submission.user) == (&Kind::Reservation, user) && live.outcome().is_none()
        });
        let left = own.filter_map(|live| live.placement());
        let reserved: u64 = left
            .map(|placement| {
                placement.gpu_count() * placement.window.end.since(placement.window.start.max(now)).millis()
            })
            .sum();
        let gpus: u64 = self.ledger.fleet().nodes().map(|node| node.spec.gpus.len() as u64).sum();
        let most = self.ledger.policy().bounds.reserved_per_user;
        if reserved > gpus * most.millis() {
            self.violation(
                Violation::PastPolicy,
                format!("{user} has reserved {reserved} GPU-ms, past {most} of the fleet"),
            );
        }
    }

    fn check_access(&mut self, started: &Allocation) {
        let (sharing, user) = (&self.ledger.policy().sharing, &started.submission.user);
        let options = &started.request().options;
        let account = options.account.as_ref().and_then(|name| sharing.accounts.get(name));
        let closed = sharing.partitions.values().filter(|partition| !partition.users.contains(user));
        let mut closed_nodes = closed.flat_map(|partition| &partition.nodes).filter(|_| options.within.is_none());
        let is_listed = |name| self.ledger.fleet().node(name).is_some_and(|node| !node.spec.partitions.is_empty());
        let trespasses = account.is_some_and(|account| !account.users.contains(user))
            || closed_nodes
                .any(|node| is_listed(node.as_str()) && started.held_shares().any(|share| share.node == *node));
        if trespasses && started.submission.kind != Kind::Maintenance {
            self.violation(
                Violation::PastPolicy,
                format!("allocation {} starts where {user} may no longer", started.id),
            );
        }
    }

    /// A task runs only while its array is live, so that the array can throttle it and cancel it.
    pub(super) fn check_array(&mut self, changed: &Allocation) {
        if self.ledger.header().may_be_restored() {
            return;
        }
        let array = changed.request().options.task.map(|task| task.array);
        if changed.is_live() && array.is_some_and(|array| self.ledger.allocation(array).is_none()) {
            self.violation(Violation::WrongArray, format!("task {} outlives its array", changed.id));
        }
        let (Phase::Ended { outcome, .. }, Some(progress)) = (&changed.phase, &changed.progress) else { return };
        let tasks = self.milestones.last_results_of(changed.id);
        let is_completed = outcome.end_state == EndState::Completed;
        self.stats
            .see_if(is_completed && self.milestones.had_a_failed_task(changed.id), Seen::ArraysCompletedAfterRequeue);
        if progress.stopped.is_none() && is_completed != tasks.iter().all(|&completed| completed) {
            let detail =
                format!("array {} ends as {:?}; its tasks completed: {tasks:?}", changed.id, outcome.end_state);
            self.violation(Violation::WrongArray, detail);
        }
    }
}
