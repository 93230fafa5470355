//! Where agents' sessions are held, by their logs.

use crate::harness::{Cluster, wait_for};

const CONNECTED: &str = "following the controller at ";
const LEFT: &str = "left the controller";

/// The controller that holds the agent's session, by the agent's log.
pub fn holder(cluster: &Cluster, agent: usize) -> Option<usize> {
    let log = cluster.agents[agent].log();
    let (_, rest) = log.rsplit_once(CONNECTED).filter(|(_, rest)| !rest.contains(LEFT))?;
    cluster.addresses().iter().position(|address| rest.starts_with(address))
}

/// Returns the leader, and the follower that holds each agent's session.
pub fn await_agents_on_followers(cluster: &Cluster) -> (usize, Vec<usize>) {
    wait_for("every agent is on a follower", || {
        let leader = cluster.leader();
        let holders = (0..cluster.agents.len()).map(|agent| holder(cluster, agent).filter(|&held| held != leader));
        Some((leader, holders.collect::<Option<_>>()?))
    })
}

pub fn sessions_opened(cluster: &Cluster) -> Vec<usize> {
    cluster.agents.iter().map(|agent| agent.log().matches(CONNECTED).count()).collect()
}
