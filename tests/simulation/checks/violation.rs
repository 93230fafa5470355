//! The ways in which a run can fail. G1 to G8 are the guarantees in docs/guarantees.md.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// G1
    Overlap,
    /// G2
    Incomplete,
    /// G3
    LostWrite,
    DoubledWrite,
    /// G4
    BrokenPromise,
    /// G5
    SharedGpu,
    LaunchedTwice,
    UncommittedLaunch,
    /// A controller gave an agent older orders than it has followed.
    StaleOrders,
    /// G6
    Disturbed,
    /// A restored ledger has not taken in what its nodes know.
    NotRecovered,
    /// A node is lost too soon or too late, or a job is given up or kept against the rules for that.
    LostNode,
    /// G7: a reservation is shown as running where it can run nothing.
    UnusableReservation,
    /// G8
    /// A turn has gone on past its budget.
    LongTurn,
    NeedlessPreemption,
    ReservationLost,
    DrainLost,
    /// A limit, a bound, or who may use an account or a partition.
    PastPolicy,
    /// An array and its tasks disagree.
    WrongArray,
    /// A cap or a throttle.
    PastCap,
    UnmetDependency,
    /// The leader's own view refused one of its decisions.
    Refused,
    /// A replica refused a committed proposal.
    Declined,
    ReplicasDiffer,
    /// Ledger time has followed a wall clock alone, or ignored a boot clock.
    WrongTime,
    NoProgress,
    Panic,
}
