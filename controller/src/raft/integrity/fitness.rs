//! Decides from the header of each message whether this replica, and the message's sender, are fit for the group.

use std::fmt::Debug;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use berth_proto::refusal::Reason;
use berth_proto::v1::member::Trouble;
use tokio::sync::watch;
use tonic::Status;

use super::reachability::Reachability;
use super::rollback::{self, MessageKind, PeerMarks};
use crate::schema::peer::{Checksum, Header};
use crate::state::registry::CLUSTER_VERSION;
use crate::storage::{Replica, Withdrawal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fitness {
    Fit,
    /// It has just seen a digest that differs from its own, and is asking the other members. Reads and writes wait for
    /// the result.
    Comparing,
    /// No digest has a majority. It keeps its log, but answers only stale reads and decides nothing.
    Disputed,
    /// It takes no part in Raft until it has been rebuilt.
    Withdrawn(Withdrawal),
}

pub struct Integrity {
    replica: Arc<Replica>,
    fitness: watch::Sender<Fitness>,
    marks: Mutex<PeerMarks>,
    pub reachability: Reachability,
}

impl Integrity {
    pub fn new(replica: Arc<Replica>) -> io::Result<Self> {
        let fitness = watch::Sender::new(replica.store.identity().withdrawn.map_or(Fitness::Fit, Fitness::Withdrawn));
        let marks = Mutex::new(PeerMarks::new(replica.store.peer_marks()?));
        Ok(Self { replica, fitness, marks, reachability: Reachability::default() })
    }

    fn marks(&self) -> MutexGuard<'_, PeerMarks> {
        self.marks.lock().expect("no panic under this lock")
    }

    pub fn fitness(&self) -> watch::Receiver<Fitness> {
        self.fitness.subscribe()
    }

    pub fn trouble(&self) -> Option<Trouble> {
        match *self.fitness.borrow() {
            Fitness::Fit | Fitness::Comparing => None,
            Fitness::Disputed => Some(Trouble::Disputed),
            Fitness::Withdrawn(Withdrawal::RolledBack) => Some(Trouble::RolledBack),
            Fitness::Withdrawn(Withdrawal::Diverged) => Some(Trouble::Diverged),
        }
    }

    pub fn header(&self, target: u64) -> Header {
        Header {
            sender: self.replica.store.member(),
            target,
            cluster_version: CLUSTER_VERSION,
            synced: Some(self.replica.store.sync_mark()),
            target_synced: self.marks().of(target),
            applied: self.replica.digests().borrow().latest().filter(|_| !self.has_withdrawn()),
            cannot_dial_target: self.reachability.cannot_dial(target),
        }
    }

    /// Learns from a peer's header. An error means that the message must have no effect.
    pub fn accept(&self, header: &Header, message: MessageKind) -> Result<(), Status> {
        let (id, Header { sender, target, cluster_version, .. }) = (self.replica.store.member(), *header);
        // A wiped controller has forgotten its votes and entries, so it must never answer for its former self.
        if target != id {
            return Err(Status::unavailable(format!("this is controller {id}, not {target}")));
        }
        if cluster_version != CLUSTER_VERSION {
            return Err(Status::unavailable(format!(
                "controller {id} follows cluster version {CLUSTER_VERSION}, and {sender} follows {cluster_version}"
            )));
        }
        if header.target_synced.is_some_and(|heard| rollback::went_back(heard, self.replica.store.sync_mark())) {
            self.withdraw(Withdrawal::RolledBack);
        }
        self.check_not_withdrawn()?;
        if !self.marks().note(sender, header.synced.unwrap_or_default(), message) {
            return Err(Status::unavailable(format!("the data folder of controller {sender} has gone backwards")));
        }
        self.reachability.note_peer_report(sender, header.cannot_dial_target);
        if message == MessageKind::Answer {
            self.reachability.note_answer(sender);
        }
        if let Some(theirs) = header.applied {
            self.check_against(theirs);
        }
        Ok(())
    }

    /// If this replica had another digest at that index, it begins a comparison with the whole group.
    pub fn check_against(&self, theirs: Checksum) {
        if self.replica.digests().borrow().at(theirs.index).is_some_and(|own| own != theirs) {
            self.transition(Fitness::Fit, Fitness::Comparing);
        }
    }

    pub fn transition(&self, from: Fitness, to: Fitness) -> bool {
        self.change_if(to, |current| current == from)
    }

    pub fn withdraw(&self, cause: Withdrawal) {
        self.change_if(Fitness::Withdrawn(cause), |current| !matches!(current, Fitness::Withdrawn(_)));
    }

    /// Returns whether the fitness changed.
    fn change_if(&self, to: Fitness, may_change: impl FnOnce(Fitness) -> bool) -> bool {
        self.fitness.send_if_modified(|current| {
            let changes = *current != to && may_change(*current);
            if changes {
                *current = to;
            }
            changes
        })
    }

    pub fn has_withdrawn(&self) -> bool {
        matches!(*self.fitness.borrow(), Fitness::Withdrawn(_))
    }

    pub fn check_not_withdrawn(&self) -> Result<(), Status> {
        if self.has_withdrawn() { self.check_fit() } else { Ok(()) }
    }

    /// This succeeds while a comparison is under way.
    pub fn check_fit(&self) -> Result<(), Status> {
        let cause = match *self.fitness.borrow() {
            Fitness::Fit | Fitness::Comparing => return Ok(()),
            Fitness::Disputed => "ledger differs from another member's, and no majority says which is right",
            Fitness::Withdrawn(Withdrawal::Diverged) => "ledger differs from the majority's",
            Fitness::Withdrawn(Withdrawal::RolledBack) => "data folder is older than another member remembers it",
        };
        Err(Reason::NoQuorum.status(format!("this controller's {cause}; see `berth cluster status`")))
    }

    /// Like `check_fit`, but first waits for the result of any comparison that is under way.
    pub async fn await_fit(&self) -> Result<(), Status> {
        let _ = self.fitness().wait_for(|&fitness| fitness != Fitness::Comparing).await;
        self.check_fit()
    }

    /// Returns once this replica's fitness is in doubt: it is comparing digests, is disputed, or has withdrawn.
    pub async fn await_doubt(&self) {
        let _ = self.fitness().wait_for(|&fitness| fitness != Fitness::Fit).await;
    }

    /// Returns once this replica is known to be unfit, with the cause.
    pub async fn await_unfit(&self) -> Status {
        let mut changes = self.fitness();
        loop {
            if let Err(status) = self.check_fit() {
                return status;
            }
            let _ = changes.changed().await;
        }
    }

    pub fn save_peer_marks(&self) -> io::Result<()> {
        let changed = self.marks().take_changed();
        changed.map_or(Ok(()), |marks| self.replica.store.save_peer_marks(&marks))
    }
}
