//! What can go wrong.

use crate::listed::listed;

listed! {
    Fault {
        RequestLost,
        RequestDelayed,
        RequestRepeated,
        ReplyLost,
        SessionBroken,
        SessionStalled,
        /// What a follower and the leader say of sessions is held up.
        LinkStalled,
        /// A follower reaches no other controller, and its agents still reach it.
        FollowerPartitioned,
        /// It falls behind the log.
        FollowerLagged,
        NodePartitioned,
        /// One node of a wide job is cut off for long.
        NodeLostUnderWork,
        /// Most nodes lose the controllers at once.
        FleetPartitioned,
        CommitDelayed,
        /// Raft refuses an append because the followers have been slow, and the leader must send its proposals again.
        LeaseExpired,
        LeaderChanged,
        /// The old leader has not heard, and goes on deciding and sending orders.
        LeaderDeposedUnawares,
        /// The same controller leads afresh, and its earlier proposals still reach the log.
        LeadershipRestarted,
        LeaderFrozen,
        Outage,
        ControllerRestarted,
        /// A restarted controller has lost its last rows, and applies those entries again.
        RowsLost,
        SnapshotInstalled,
        /// A backup is taken. Later every controller is lost, and it is restored.
        Restored,
        ClockSkewed,
        MinorityClockStepped,
        AllClocksStepped,
        /// An outage in which controllers' hosts reboot, and after which all their clocks may be wrong.
        ClocksWrongAtBoot,
        /// The nodes reboot too.
        SitePowerCut,
        AgentRestarted,
        /// It dies between two of the reconciler's effects.
        AgentKilledMidWrite,
        NodeRebooted,
        SupervisorKilled,
        NodeDiskFull,
        GpuFailed,
        GpuFellOffBus,
        /// The same, to one that a running reservation holds.
        ReservedGpuFellOffBus,
        GpuVanished,
        DriverFailed,
        /// A process that is no job's is on a GPU.
        GpuUsedByStranger,
        TaskIgnoredSigterm,
        /// It outlives SIGKILL for a while.
        TaskEndedSlowly,
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Repair {
    Controller(usize),
    Agent(usize),
    Disk(usize),
    Gpu(usize),
    MinorityClock(usize),
    AllClocks,
    Restore,
}
