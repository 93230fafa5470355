//! The timeouts that an operator can set, and the pace of heartbeats that follows from them.

use berth_ledger::Span;

#[derive(Clone, Copy, Debug)]
pub struct LivenessTimeouts {
    /// A node that has not been heard for this long is silent.
    pub silent_after: Span,
    /// A node that has not been heard for this long is lost.
    pub dead_after: Span,
    /// After a longer gap in the ledger's time, an operator must accept the new time.
    pub max_outage: Span,
}

impl LivenessTimeouts {
    /// A controller lets its agents go once it has been out of touch with a leader for this long. An election is far
    /// shorter.
    pub const LET_GO_AFTER: Span = Span::from_secs(5);

    /// A large fleet beats more slowly, to spare the leader. A node still has five tries before it is silent.
    pub fn heartbeat_interval(self, agents: usize) -> Span {
        const HEARTBEATS_PER_SECOND: u64 = 4000;
        let max_ms = (self.silent_after.millis() / 5).clamp(1000, 5000);
        Span::from_millis((agents as u64 * 1000 / HEARTBEATS_PER_SECOND).clamp(1000, max_ms))
    }

    /// The time over which agents that lose their session spread their reconnections. Even the last one is back before
    /// its node would be silent.
    pub fn reconnect_spread(self, agents: usize) -> Span {
        /// How many sessions the other controllers are asked to accept. Each needs a TLS handshake.
        const SESSIONS_PER_SECOND: u64 = 1000;
        /// An agent waits 2 s for a late answer, and then has to connect.
        const RECONNECT_DELAY_MS: u64 = 2500;
        let already_unheard_ms = self.heartbeat_interval(agents).millis() + RECONNECT_DELAY_MS;
        let max_ms = self.silent_after.millis().saturating_sub(already_unheard_ms);
        Span::from_millis(max_ms.min(agents as u64 * 1000 / SESSIONS_PER_SECOND))
    }

    /// How long the leader waits for agents that have lost their controller together, before it calls any silent. A
    /// controller that is only cut off keeps them for a while first.
    pub fn time_to_return(self, agents: usize) -> Span {
        Self::LET_GO_AFTER + self.silent_after + Self::time_to_dial(agents)
    }

    /// At a quarter of the pace at which they try, since the controllers that are left have more to do.
    pub(super) fn time_to_dial(agents: usize) -> Span {
        const SESSIONS_PER_SECOND: u64 = 250;
        Span::from_millis(agents as u64 * 1000 / SESSIONS_PER_SECOND)
    }
}

impl Default for LivenessTimeouts {
    fn default() -> Self {
        Self { silent_after: Span::from_secs(15), dead_after: Span::from_secs(300), max_outage: Span::from_days(14) }
    }
}
