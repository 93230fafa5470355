//! What users ask of the leader: create, cancel, release and requeue, each taking effect once for its key.

use std::sync::Arc;

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::{
    Action, Allocation, AllocationId, Change, Graph, Ledger, Outcome, Phase, Policy, Receipt, RequestKey, Transaction,
    UserName, Verdict,
};

use super::booking::{book, first_placement, site};
use super::contacts::Contacts;
use super::{Draft, Scheduler};
use crate::Rejection;

/// Who makes a write, and under which key.
#[derive(Clone, Debug)]
pub struct Write {
    pub user: UserName,
    pub is_operator: bool,
    pub key: RequestKey,
    /// A hash of the whole request.
    pub digest: u128,
}

/// What a write made or acted on. A retry gets the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Written {
    pub allocation: Option<AllocationId>,
    pub step: u32,
}

impl Written {
    fn of(id: AllocationId) -> Self {
        Self { allocation: Some(id), step: 0 }
    }
}

impl Write {
    pub fn check_may_manage(&self, allocation: &Allocation) -> Result<(), Rejection> {
        let owner = &allocation.submission.user;
        if !self.is_operator && *owner != self.user {
            return Err(Rejection::NotOwner { id: allocation.id, owner: owner.clone() });
        }
        Ok(())
    }

    pub(super) fn managed(&self, ledger: &Ledger, id: AllocationId) -> Result<Arc<Allocation>, Rejection> {
        let allocation = ledger.allocation(id).ok_or(Rejection::NotLive(id))?;
        self.check_may_manage(allocation)?;
        Ok(allocation.clone())
    }
}

impl Scheduler {
    /// Runs `build` unless the key has been used, and stores the key in the same entry.
    pub(super) fn once(
        &mut self,
        write: &Write,
        build: impl FnOnce(&mut Transaction, &Contacts) -> Result<Written, Rejection>,
    ) -> Result<Written, Rejection> {
        match self.ledger.receipt(&write.user, &write.key) {
            Some(earlier) if earlier.digest != write.digest => {
                Err(Rejection::KeyReused { key: write.key.clone(), allocation: earlier.allocation })
            }
            Some(earlier) => Ok(Written { allocation: earlier.allocation, step: earlier.step }),
            None => self.decide(|transaction, contacts| {
                let written = build(transaction, contacts)?;
                let Write { user, key, digest, .. } = write.clone();
                let (at, Written { allocation, step }) = (site(transaction).now, written);
                transaction.apply(Change::Remember(Receipt { user, key, digest, at, allocation, step }))?;
                Ok(written)
            }),
        }
    }

    pub fn create(&mut self, write: &Write, draft: Draft) -> Result<Written, Rejection> {
        while is_planted(Fault::StalledScheduler) && draft.name.as_str() == "stall" {
            std::thread::park();
        }
        let mut refused = None;
        let written = self.once(write, |transaction, contacts| {
            let submission = draft.submit(site(transaction), write.user.clone(), write.key.clone())?;
            let placement = first_placement(site(transaction), &submission, &|node| contacts.reaches(node))?;
            let id = transaction.ledger().header().next_id;
            let can_wait = !matches!(submission.request.start, berth_ledger::Start::At(_));
            transaction.apply(Change::Submit { id, submission })?;
            match placement.map(|placement| book(transaction, contacts, id, placement)) {
                Some(Err(refusal)) if can_wait => refused = Some((id, refusal)),
                Some(Err(refusal)) => return Err(refusal.into()),
                Some(Ok(())) | None => {}
            }
            Ok(Written::of(id))
        })?;
        if let Some((id, refusal)) = refused {
            self.plan_refused(id, &refusal);
        }
        Ok(written)
    }

    /// Step 0 stands for the whole allocation.
    pub fn cancel(&mut self, write: &Write, id: AllocationId, step: u32) -> Result<Written, Rejection> {
        self.reported.insert(id);
        self.once(write, |transaction, _| {
            let cancelled = Outcome::new(Verdict::Cancelled, format!("cancelled by {}", write.user));
            let allocation = write.managed(transaction.ledger(), id)?;
            match (&allocation.phase, step) {
                // It is ending anyway; all that is left to cancel is another run.
                (Phase::Releasing(run, outcome), 0) if allocation.may_run_again(run, outcome) => {
                    transaction.update(id, Action::Stop(cancelled))?
                }
                (Phase::Releasing(..), _) => {}
                (_, 0) => transaction.update(id, Action::Stop(cancelled))?,
                (Phase::Running(run), number) if run.steps.iter().any(|step| step.number == number) => {
                    transaction.update(id, Action::CancelStep { number })?;
                }
                (Phase::Running(run), number) if number <= run.last_step => {}
                (_, number) => return Err(Rejection::WrongState(format!("allocation {id} has no step {number}"))),
            }
            Ok(Written::of(id))
        })
    }

    /// Ends a reservation, or lets a held job go.
    pub fn release(&mut self, write: &Write, id: AllocationId) -> Result<Written, Rejection> {
        self.reported.insert(id);
        self.once(write, |transaction, _| {
            let allocation = write.managed(transaction.ledger(), id)?;
            if allocation.held.is_some() && allocation.submission.kind.is_job() {
                transaction.update(id, Action::LetGo)?;
            } else if allocation.submission.kind.is_job() {
                let advice = format!("allocation {id} is a job, and is not held; `berth cancel {id}` ends it");
                return Err(Rejection::WrongState(advice));
            } else if allocation.outcome().is_none() {
                let released = Outcome::new(Verdict::Completed, format!("released by {}", write.user));
                transaction.update(id, Action::Stop(released))?;
            }
            Ok(Written::of(id))
        })
    }

    /// `ended` is the job's last record, if it has left the ledger.
    pub fn requeue(
        &mut self,
        write: &Write,
        id: AllocationId,
        ended: Option<Arc<Allocation>>,
    ) -> Result<Written, Rejection> {
        self.reported.insert(id);
        self.capacity_freed = true;
        self.once(write, |transaction, _| {
            let allocation = transaction.ledger().allocation(id).cloned().or(ended).ok_or(Rejection::NotLive(id))?;
            write.check_may_manage(&allocation)?;
            let refuse = |cause| Err(Rejection::WrongState(format!("allocation {id} cannot be requeued: {cause}")));
            let again =
                Outcome { requeue: true, ..Outcome::new(Verdict::Cancelled, format!("requeued by {}", write.user)) };
            match &allocation.phase {
                _ if allocation.submission.is_fixed() => return refuse("its window is fixed; ask for a new one"),
                Phase::Queued | Phase::Booked(_) => return refuse("it has not started yet"),
                Phase::Releasing(_, outcome) if outcome.requeue => {}
                Phase::Running(_) | Phase::Releasing(..) => transaction.update(id, Action::Stop(again))?,
                Phase::Ended { .. } => transaction.apply(Change::Revive(allocation.clone()))?,
            }
            Ok(Written::of(id))
        })
    }

    pub fn set_policy(&mut self, write: &Write, policy: Policy) -> Result<Written, Rejection> {
        self.capacity_freed = true;
        self.once(write, |transaction, _| {
            transaction.apply(Change::SetPolicy(policy))?;
            Ok(Written::default())
        })
    }

    pub fn set_graph(&mut self, write: &Write, graph: Graph) -> Result<Written, Rejection> {
        self.capacity_freed = true;
        self.once(write, |transaction, _| {
            transaction.apply(Change::SetGraph(Arc::new(graph)))?;
            Ok(Written::default())
        })
    }

    pub fn accept_time(&mut self, write: &Write) -> Result<Written, Rejection> {
        // A retry must not accept a later jump.
        if self.ledger.receipt(&write.user, &write.key).is_none() {
            self.clock.accept();
            self.record_clock_state();
        }
        self.once(write, |_, _| Ok(Written::default()))
    }
}
