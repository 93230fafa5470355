//! The nodes, the GPUs and the queue, as the leader has them.

use std::collections::BTreeMap;
use std::iter::once;

use berth_daemon::metrics::{Labels, Scrape};
use berth_ledger::{AllocationId, Ledger, State, Time};
use berth_proto::v1::{self, node};
use tonic::Status;

use crate::group::Controller;
use crate::leader::runtime::Leadership;
use crate::query::describe_node;

/// A GPU counts as idle only after this long, since a job may still be loading its data.
const IDLE_AFTER_S: u64 = 600;
const NODE_STATES: [node::State; 5] =
    [node::State::Up, node::State::Draining, node::State::Drained, node::State::Silent, node::State::Dead];
const GPU_STATES: [&str; 3] = ["free", "held", "unavailable"];
const LIVE_STATES: [State; 4] = [State::Queued, State::Booked, State::Running, State::Releasing];

#[derive(Default)]
struct LabelledCounts(BTreeMap<Labels, u64>);

impl LabelledCounts {
    fn add<const N: usize>(&mut self, labels: [(&'static str, &str); N], amount: impl Into<u64>) {
        *self.0.entry(labels.map(|(name, value)| (name, value.to_owned())).into()).or_default() += amount.into();
    }
}

#[derive(Default)]
struct FleetCounts {
    nodes: LabelledCounts,
    nodes_not_up: LabelledCounts,
    gpus: LabelledCounts,
    faulty: LabelledCounts,
    held: LabelledCounts,
    idle: LabelledCounts,
}

fn state_label(state: node::State) -> String {
    state.as_str_name().trim_start_matches("STATE_").to_ascii_lowercase()
}

impl FleetCounts {
    fn count(&mut self, node: &v1::Node, now: Time) {
        let Some(hardware) = &node.hardware else { return };
        let is_up = node.state() == node::State::Up;
        self.nodes.add([("state", &state_label(node.state()))], true);
        if !is_up {
            self.nodes_not_up.add([("node", &hardware.name), ("state", &state_label(node.state()))], true);
        }
        for (gpu, status) in hardware.gpus.iter().zip(&node.gpus) {
            let is_faulty = !status.fault.is_empty() || !node.driver_fault.is_empty();
            if is_faulty {
                self.faulty.add([("node", &hardware.name)], true);
            }
            let state = match &status.current {
                Some(_) => "held",
                None if is_up && !is_faulty => "free",
                None => "unavailable",
            };
            GPU_STATES.iter().for_each(|&each| self.gpus.add([("type", &gpu.r#type), ("state", each)], each == state));
            if let Some(holder) = &status.current {
                let held_s = holder.start.map_or(0, |start| (now.millis() / 1000 - start.seconds).max(0) as u64);
                let load = node.load.iter().flat_map(|load| &load.gpus).find(|load| load.uuid == gpu.uuid);
                let idle_s = load.and_then(|load| load.idle_ms).unwrap_or(0) / 1000;
                self.held.add([("user", &holder.user)], true);
                self.idle.add([("user", &holder.user)], idle_s.min(held_s) >= IDLE_AFTER_S);
            }
        }
    }
}

/// Live allocations by state, and when the oldest job that is free to start was submitted.
fn queue_counts(ledger: &Ledger) -> ([u64; 4], Option<Time>) {
    let (mut counts, mut oldest) = ([0; 4], None);
    for allocation in ledger.allocations_from(AllocationId(0)) {
        let state = allocation.state();
        LIVE_STATES.iter().zip(&mut counts).for_each(|(&each, count)| *count += u64::from(each == state));
        let waits_for_devices = matches!(state, State::Queued | State::Booked)
            && allocation.submission.kind.is_job()
            && allocation.request().start == Default::default()
            && allocation.request().options.dependencies == Default::default()
            && (allocation.held.is_none() && allocation.progress.is_none() && allocation.attempt == 0);
        if waits_for_devices {
            oldest = once(allocation.submitted).chain(oldest).min();
        }
    }
    (counts, oldest)
}

pub async fn report(controller: &Controller, leadership: &Leadership, scrape: &mut Scrape) -> Result<(), Status> {
    let (now, sessions) = (leadership.clock().now, leadership.sessions.clone());
    let read = controller.read(move |committed, _| {
        let (ledger, mut fleet_counts) = (&committed.state.ledger, FleetCounts::default());
        NODE_STATES.iter().for_each(|&state| fleet_counts.nodes.add([("state", &state_label(state))], false));
        for node in ledger.fleet().nodes() {
            let load = sessions.load(&node.spec.name);
            fleet_counts.count(&v1::Node { load, ..describe_node(ledger, node) }, now);
        }
        Ok((fleet_counts, queue_counts(ledger)))
    });
    let (fleet_counts, (counts, oldest)) = read.await?;

    scrape.gauge("agents_connected", "Agents that have a session, with any controller", leadership.sessions.count());
    scrape.gauges("nodes", "Nodes in each state", fleet_counts.nodes.0);
    scrape.gauges("node_not_up", "1 for each node that is not up", fleet_counts.nodes_not_up.0);
    scrape.gauges("node_faulty_gpus", "GPUs out of service, on each node that has any", fleet_counts.faulty.0);
    scrape.gauges("gpus", "GPUs by type and state", fleet_counts.gpus.0);
    scrape.gauges("user_gpus", "GPUs that each user holds", fleet_counts.held.0);
    scrape.gauges("user_idle_gpus", "Held GPUs that have been unused for ten minutes", fleet_counts.idle.0);
    let states = LIVE_STATES.map(|state| vec![("state", state.to_string())]);
    scrape.gauges("allocations", "Live allocations in each state", states.into_iter().zip(counts));
    let waited_s = oldest.map_or(0, |submitted| now.since(submitted).millis() / 1000);
    scrape.gauge("longest_wait_seconds", "The age of the oldest job that waits only for devices", waited_s);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn idle_gpus(held_s: i64, idle_s: Option<u64>) -> u64 {
        let start = Some(berth_proto::convert::timestamp(Time::from_millis(0)));
        let load = v1::GpuLoad { idle_ms: idle_s.map(|idle_s| idle_s * 1000), ..Default::default() };
        let node = v1::Node {
            hardware: Some(v1::Hardware { gpus: vec![v1::Gpu::default()], ..Default::default() }),
            gpus: vec![v1::GpuStatus {
                current: Some(v1::Booking { start, ..Default::default() }),
                ..Default::default()
            }],
            load: Some(v1::Load { gpus: vec![load], ..Default::default() }),
            ..Default::default()
        };
        let mut fleet_counts = FleetCounts::default();
        fleet_counts.count(&node, Time::from_millis(held_s * 1000));
        fleet_counts.idle.0.into_values().sum()
    }

    #[test]
    fn a_gpu_is_idle_once_its_own_holder_has_left_it_unused_for_ten_minutes() {
        assert_eq!(idle_gpus(600, Some(600)), 1);
        assert_eq!([idle_gpus(599, Some(9000)), idle_gpus(9000, Some(599)), idle_gpus(9000, None)], [0; 3]);
    }
}
