//! Nodes, as callers see them.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_ledger::{DeviceHold, Gpu, Kind, Ledger, Node, NodeName, Time};
use berth_proto::MAX_FILTER_NAMES;
use berth_proto::convert::{InvalidMessage, time, timestamp};
use berth_proto::v1::{self, gpu_status, node};
use prost::Message;

use super::filter::check_count;
use super::paging::{PAGE_BYTES, page_size};

/// `now` is in UTC.
pub fn list_nodes(
    ledger: &Ledger,
    request: &v1::ListNodesRequest,
    load_of: impl Fn(&NodeName) -> Option<v1::Load>,
    now: Time,
) -> Result<v1::ListNodesResponse, InvalidMessage> {
    check_count("names", request.names.len(), MAX_FILTER_NAMES)?;
    let named = BTreeSet::from_iter(request.names.iter().filter(|name| **name > request.page_token));
    let nodes: Box<dyn Iterator<Item = &Arc<Node>>> = match request.names.is_empty() {
        true => Box::new(ledger.fleet().nodes_after(&request.page_token)),
        false => Box::new(named.into_iter().filter_map(|name| ledger.fleet().node(name))),
    };
    let (mut page, mut bytes) = (v1::ListNodesResponse::default(), 0);
    for node in nodes {
        if page.nodes.len() == page_size(request.page_size) || bytes > PAGE_BYTES {
            let last = page.nodes.last().and_then(|last| last.hardware.as_ref());
            page.next_page_token = last.map(|hardware| hardware.name.clone()).unwrap_or_default();
            break;
        }
        let described = page.nodes.push_mut(describe_node(ledger, node));
        if let Some(load) = load_of(&node.spec.name) {
            add_load(described, load, now);
        }
        bytes += described.encoded_len();
    }
    Ok(page)
}

/// Leaves out the load, which only the leader has.
pub fn describe_node(ledger: &Ledger, node: &Node) -> v1::Node {
    let Node { spec, condition } = node;
    let holds = ledger.calendar().timeline(&spec.name).map_or(&[][..], |timeline| timeline.holds());
    let (started, booked) = holds.split_at(holds.partition_point(|hold| hold.started));
    let view = NodeView { ledger, node, started, booked };
    let (state, reason) = view.state();
    let held_cores: u32 = started.iter().map(|hold| hold.devices.cores.len()).sum();
    let held_memory_mib = started.iter().map(|hold| hold.devices.memory_mib);
    let mut described = v1::Node {
        hardware: Some(spec.into()),
        state: state.into(),
        reason,
        driver_fault: condition.driver_fault.clone().unwrap_or_default(),
        unenforced: condition.unenforced.clone(),
        cores_in_use: held_cores + condition.strays.cores.len(),
        memory_in_use_mib: held_memory_mib.fold(condition.strays.memory_mib, u64::saturating_add),
        gpus: (0..).zip(&spec.gpus).map(|(slot, gpu)| view.gpu_status(slot, gpu)).collect(),
        load: None,
        fault: condition.fault.clone().unwrap_or_default(),
        clash: condition.clash.clone().unwrap_or_default(),
    };
    add_gpu_states(&mut described);
    described
}

fn add_gpu_states(node: &mut v1::Node) {
    let state = node.state();
    let shared_reason = if node.driver_fault.is_empty() && state != node::State::Up {
        format!("its node is {}", state.as_str_name().trim_start_matches("STATE_").to_lowercase())
    } else {
        node.driver_fault.clone()
    };
    for gpu in &mut node.gpus {
        gpu.unavailable_reason = if gpu.fault.is_empty() { shared_reason.clone() } else { gpu.fault.clone() };
        gpu.set_state(match (&gpu.current, gpu.unavailable_reason.is_empty()) {
            (Some(_), _) => gpu_status::State::Held,
            (None, true) => gpu_status::State::Free,
            (None, false) => gpu_status::State::Unavailable,
        });
    }
}

/// Adds what the node's last heartbeat said of its load. `now` is in UTC.
fn add_load(node: &mut v1::Node, load: v1::Load, now: Time) {
    let devices = node.hardware.iter().flat_map(|hardware| &hardware.gpus);
    for (device, status) in devices.zip(&mut node.gpus) {
        let idle_ms = load.gpus.iter().find(|reading| reading.uuid == device.uuid).and_then(|reading| reading.idle_ms);
        let held_since = status.current.as_ref().and_then(|holder| time("start", holder.start?).ok());
        // The time that it was idle before its holder came is not the holder's waste.
        status.held_idle_ms = idle_ms.zip(held_since).map(|(idle_ms, since)| idle_ms.min(now.since(since).millis()));
    }
    node.load = Some(load);
}

struct NodeView<'a> {
    ledger: &'a Ledger,
    node: &'a Node,
    started: &'a [DeviceHold],
    booked: &'a [DeviceHold],
}

impl NodeView<'_> {
    /// Also returns the reason for it.
    fn state(&self) -> (node::State, String) {
        let condition = &self.node.condition;
        if condition.dead {
            return (node::State::Dead, "an operator declared it dead".to_owned());
        }
        if condition.lost {
            return (node::State::Silent, "it is lost: its agent has been silent for too long".to_owned());
        }
        if condition.silent {
            return (node::State::Silent, "its agent has stopped sending heartbeats".to_owned());
        }
        let drain = condition.drain.as_ref().or(condition.fault.as_ref()).cloned();
        let Some(reason) = drain.or_else(|| self.whole_node_maintenance(self.started)) else {
            return (node::State::Up, self.whole_node_maintenance(self.booked).unwrap_or_default());
        };
        let runs_work = self.started.iter().any(|hold| self.maintenance(hold).is_none());
        (if runs_work { node::State::Draining } else { node::State::Drained }, reason)
    }

    fn gpu_status(&self, slot: u32, gpu: &Gpu) -> v1::GpuStatus {
        let has_gpu = |hold: &&DeviceHold| hold.devices.gpus.contains(slot);
        let is_stray = self.node.condition.strays.gpus.contains(&gpu.uuid);
        let stray = || is_stray.then(|| "still in use by work that the ledger gave up on".to_owned());
        let maintenance = || self.started.iter().filter(has_gpu).find_map(|hold| self.maintenance(hold));
        let fault = self.ledger.fleet().gpu_fault(self.node, &gpu.uuid).or_else(stray).or_else(maintenance);
        v1::GpuStatus {
            fault: fault.unwrap_or_default(),
            current: self.started.iter().find(has_gpu).and_then(|hold| self.booking(hold)),
            next: self.booked.iter().find(has_gpu).and_then(|hold| self.booking(hold)),
            ..Default::default()
        }
    }

    /// The maintenance of a single GPU holds no cores.
    fn whole_node_maintenance(&self, holds: &[DeviceHold]) -> Option<String> {
        holds.iter().filter(|hold| !hold.devices.cores.is_empty()).find_map(|hold| self.maintenance(hold))
    }

    /// Describes the hold if it is a maintenance window.
    fn maintenance(&self, hold: &DeviceHold) -> Option<String> {
        let holder =
            self.ledger.allocation(hold.holder).filter(|holder| holder.submission.kind == Kind::Maintenance)?;
        let (start, end) = (self.in_utc(hold.window.start), self.in_utc(hold.window.end));
        Some(format!("maintenance from {start} until {end}: {}", holder.submission.name))
    }

    fn booking(&self, hold: &DeviceHold) -> Option<v1::Booking> {
        let allocation = self.ledger.allocation(hold.holder)?;
        let window = allocation.visible_window()?;
        Some(v1::Booking {
            allocation: allocation.id.0,
            user: allocation.submission.user.to_string(),
            start: Some(timestamp(self.in_utc(window.start))),
            end: Some(timestamp(self.in_utc(window.end))),
        })
    }

    fn in_utc(&self, time: Time) -> Time {
        self.ledger.header().clock_offset.to_utc(time)
    }
}

#[cfg(test)]
mod tests {
    use gpu_status::State::{Free, Held, Unavailable};

    use super::*;

    fn states(state: node::State, driver_fault: &str) -> Vec<gpu_status::State> {
        let held = v1::GpuStatus { current: Some(v1::Booking::default()), ..Default::default() };
        let faulty = v1::GpuStatus { fault: "fell off the bus".into(), ..Default::default() };
        let gpus = vec![v1::GpuStatus::default(), held, faulty];
        let mut node = v1::Node { state: state.into(), driver_fault: driver_fault.into(), gpus, ..Default::default() };
        add_gpu_states(&mut node);
        node.gpus.iter().map(v1::GpuStatus::state).collect()
    }

    #[test]
    fn only_a_gpu_that_can_be_booked_is_listed_as_free() {
        assert_eq!(states(node::State::Up, ""), [Free, Held, Unavailable]);
        assert_eq!(states(node::State::Silent, ""), [Unavailable, Held, Unavailable]);
        assert_eq!(states(node::State::Up, "version mismatch"), [Unavailable, Held, Unavailable]);
    }
}
