//! How often each fault fired, and how much real work was done in spite of them.

use std::collections::BTreeMap;
use std::fmt;

use crate::faults::Fault;
use crate::listed::listed;

listed! {
    /// What the faults led to, and what got done.
    Seen {
        EntriesCommitted,
        InFlightProposalsCommitted,
        InFlightProposalsDropped,
        ProposalsOutOfOrder,
        RepliesFromDeposedLeaders,
        OrdersFromFollowers,
        OrdersFromReplicasThatLag,
        HeartbeatsOfLeftSessions,
        SessionsReplaced,
        SessionsResumed,
        AgentsMoved,
        AgentsLetGo,
        WritesAcknowledged,
        RetriesAnsweredFromRecords,
        WritesRejected,
        ClocksDisputed,
        TimesAccepted,
        OutagesVouchedForByControllers,
        OutagesVouchedForByNodes,
        NodesSilent,
        NodesLost,
        JobsStoppedForLostNodes,
        NodesDeclaredDead,
        NodesRemoved,
        NodesDrained,
        StraysReported,
        GpusQuarantined,
        BookingsMoved,
        PromisesExcused,
        FixedWindowsStarted,
        AttemptsStarted,
        AttemptsOnSeveralNodes,
        AttemptsAbandoned,
        LaterAttempts,
        JobTasksLaunched,
        ExecTasksLaunched,
        ExitsChecked,
        TimeoutsChecked,
        CapsReached,
        ThrottlesReached,
        DependenciesMet,
        DelaysKept,
        ArraysCompletedAfterRequeue,
        AdmittedUnderLowerLimits,
        JobsStartedInReservations,
        JobsPreempted,
        PreemptionsCalledOff,
        GpusSwapped,
        ReservationsRenewed,
        NodesResumedBesideDrainedGpus,
        RunsExtended,
        MaintenanceWindowsStarted,
        RestoresChecked,
        LaterEndsRecovered,
        RunningAttemptsRecovered,
        ResultsRecovered,
        ForgottenWorkRecovered,
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stats {
    faults: BTreeMap<Fault, u64>,
    seen: BTreeMap<Seen, u64>,
}

impl Stats {
    pub fn fire(&mut self, fault: Fault) {
        *self.faults.entry(fault).or_default() += 1;
    }

    pub fn see(&mut self, what: Seen) {
        self.see_if(true, what);
    }

    pub fn see_if(&mut self, happened: bool, what: Seen) {
        if happened {
            *self.seen.entry(what).or_default() += 1;
        }
    }

    pub fn fired(&self, fault: Fault) -> u64 {
        self.faults.get(&fault).copied().unwrap_or(0)
    }

    pub fn seen(&self, what: Seen) -> u64 {
        self.seen.get(&what).copied().unwrap_or(0)
    }

    pub fn add(&mut self, other: &Self) {
        other.faults.iter().for_each(|(fault, count)| *self.faults.entry(*fault).or_default() += count);
        other.seen.iter().for_each(|(what, count)| *self.seen.entry(*what).or_default() += count);
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "faults fired:")?;
        Fault::ALL.iter().try_for_each(|&fault| writeln!(f, "{:>12}  {fault:?}", self.fired(fault)))?;
        writeln!(f, "what followed:")?;
        Seen::ALL.iter().try_for_each(|&what| writeln!(f, "{:>12}  {what:?}", self.seen(what)))
    }
}
