//! Timers and sizes that a site may change. All controllers of a group should have the same.

use std::fmt::Debug;
use std::time::Duration;

use berth_ledger::Span;
use berth_planner::LivenessTimeouts;
use openraft::SnapshotPolicy;

use super::error::{InvalidSetting, check_range};
use crate::state::registry::CLUSTER_VERSION;

#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    /// Between the leader's heartbeats to the other controllers.
    pub heartbeat_ms: u64,
    /// A follower starts an election after `election_max_ms`, plus a random time between these two.
    pub election_min_ms: u64,
    pub election_max_ms: u64,
    /// A node unheard for this long is silent.
    pub silent_after_s: u64,
    /// A node unheard for this long is lost, and jobs that have other nodes no longer wait for it.
    pub dead_after_s: u64,
    /// After a longer outage, an operator must accept the time.
    pub max_outage_s: u64,
    /// Log entries between snapshots, and the least number kept behind the last one.
    pub snapshot_entries: u64,
    /// A release with a higher cluster version refuses to start, so that no upgrade happens by accident.
    pub highest_cluster_version: u32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            heartbeat_ms: 100,
            election_min_ms: 200,
            election_max_ms: 260,
            silent_after_s: LivenessTimeouts::default().silent_after.millis() / 1000,
            dead_after_s: LivenessTimeouts::default().dead_after.millis() / 1000,
            max_outage_s: LivenessTimeouts::default().max_outage.millis() / 1000,
            snapshot_entries: 10_000,
            highest_cluster_version: CLUSTER_VERSION,
        }
    }
}

impl Tuning {
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        const TEN_YEARS_S: u64 = 3650 * 86_400;
        check_range("tuning.heartbeat_ms", self.heartbeat_ms, 5..=10_000)?;
        check_range("tuning.election_min_ms", self.election_min_ms, self.heartbeat_ms * 2..=60_000)?;
        check_range("tuning.election_max_ms", self.election_max_ms, self.election_min_ms + 1..=120_000)?;
        check_range("tuning.silent_after_s", self.silent_after_s, 3..=86_400)?;
        check_range("tuning.dead_after_s", self.dead_after_s, 3..=TEN_YEARS_S)?;
        check_range("tuning.max_outage_s", self.max_outage_s, 120..=TEN_YEARS_S)?;
        check_range("tuning.snapshot_entries", self.snapshot_entries, 1..=100_000_000)?;
        if self.highest_cluster_version < CLUSTER_VERSION {
            return Err(InvalidSetting::VersionHeldBack { highest: self.highest_cluster_version });
        }
        Ok(())
    }

    pub(crate) fn liveness_timeouts(&self) -> LivenessTimeouts {
        LivenessTimeouts {
            silent_after: Span::from_secs(self.silent_after_s),
            dead_after: Span::from_secs(self.dead_after_s),
            max_outage: Span::from_secs(self.max_outage_s),
        }
    }

    /// How long a leader goes on without an answer from a majority. It is time enough for an election, too.
    pub(crate) fn quorum_timeout(&self) -> Duration {
        Duration::from_millis(self.election_max_ms * 4)
    }

    pub(crate) fn raft_config(&self) -> openraft::Config {
        openraft::Config {
            cluster_name: "berth".to_owned(),
            heartbeat_interval: self.heartbeat_ms,
            election_timeout_min: self.election_min_ms,
            election_timeout_max: self.election_max_ms,
            // A returning controller must not unseat a healthy leader.
            enable_pre_vote: Some(true),
            // A restarted leader may have sent entries that it had not synced, so it must win a new term.
            enable_leader_restore: Some(false),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(self.snapshot_entries),
            // Purging is done by `raft::purge`, which knows what the followers still need.
            max_in_snapshot_log_to_keep: u64::MAX,
            backoff: Some("20ms 40ms 80ms ...100ms".to_owned()),
            ..Default::default()
        }
    }
}
