//! Allocations in words and tables.

use berth_cli_common::allocation::{
    MinimumSize, describe_state, display_id, is_waiting, node_list, status_sentence, title,
};
use berth_cli_common::text::time::{duration, local, rfc3339};
use berth_cli_common::text::{enum_name, escape, joined, or_empty, ranges};
use berth_proto::v1::{self, State};
use serde_json::Value;

use super::flux::claims;
use super::format::{gpu_types, labelled_lines, memory, table};
use super::report::Report;
use super::{allocation_json, history, request};

/// One allocation in full.
impl Report for v1::Allocation {
    fn json(&self) -> Value {
        allocation_json::allocation(self)
    }

    fn text(&self) -> String {
        let files = self.log_files.clone().unwrap_or_default();
        let own = [
            ("Id", self.id.to_string()),
            ("Kind", enum_name(self.kind().as_str_name())),
            ("Name", self.name.clone()),
            ("User", self.user.clone()),
            ("State", state(self)),
            ("Reason", self.reason.clone()),
            ("GPUs", if self.nodes.is_empty() { gpus(self) } else { String::new() }),
            ("Submitted", local(self.submitted)),
            ("Starts by", local(self.start_by.filter(|_| is_waiting(self)))),
        ];
        let outcome = [
            ("Attempt", or_empty((self.attempt > 1).then_some(self.attempt))),
            ("Exit code", or_empty(self.exit_code)),
            ("Signal", or_empty(self.signal)),
            ("Peak memory", or_empty(self.usage.map(|usage| memory(usage.peak_memory_mib)))),
            ("CPU time", or_empty(self.usage.map(|usage| berth_ledger::Span::from_millis(usage.cpu_ms)))),
            ("Mean GPU use", or_empty(self.usage.and_then(|usage| Some(format!("{}%", usage.mean_gpu_percent()?))))),
            ("Output", files.stdout),
            ("Errors", files.stderr),
            ("Key", self.key.clone()),
        ];
        labelled_lines(
            own.into_iter()
                .chain(window_facts(self))
                .chain(request::lines(self))
                .chain(outcome)
                .chain(history::events(self)),
        ) + &shares(self)
    }
}

/// One allocation on each line.
impl Report for Vec<v1::Allocation> {
    fn json(&self) -> Value {
        self.iter().map(Report::json).collect()
    }

    fn text(&self) -> String {
        let row = |allocation: &v1::Allocation| {
            [
                display_id(allocation),
                enum_name(allocation.kind().as_str_name()),
                state(allocation),
                allocation.user.clone(),
                shortened(&allocation.name, 24),
                node_list(allocation),
                or_empty(allocation.nodes.iter().map(|share| u64::from(share.cpus)).reduce(|sum, cpus| sum + cpus)),
                gpus(allocation),
                local(allocation.start),
                local(allocation.end),
                shortened(&allocation.reason, 60),
            ]
        };
        let header = ["ID", "KIND", "STATE", "USER", "NAME", "NODES", "CPUS", "GPUS", "START", "END", "REASON"];
        table(header, self.iter().map(row))
    }
}

/// An allocation that a command has just changed.
pub struct StatusLine(pub v1::Allocation);

impl Report for StatusLine {
    fn json(&self) -> Value {
        self.0.json()
    }

    fn text(&self) -> String {
        escape(&status_sentence(&self.0)) + "\n"
    }
}

impl Report for Vec<StatusLine> {
    fn json(&self) -> Value {
        self.iter().map(Report::json).collect()
    }

    fn text(&self) -> String {
        self.iter().map(Report::text).collect()
    }
}

/// What a request would get. Nothing was booked, so it has no id.
pub struct Forecast(pub v1::Allocation);

impl Report for Forecast {
    fn json(&self) -> Value {
        let mut json = self.0.json();
        if let Some(fields) = json.as_object_mut() {
            fields.retain(|name, _| !["id", "key", "version", "stdout", "stderr"].contains(&name.as_str()));
            let sooner = |alternative: &v1::Alternative| serde_json::json!({"flags": alternative.flags, "start": rfc3339(alternative.start)});
            fields.insert("sooner".into(), self.0.alternatives.iter().map(sooner).collect());
        }
        json
    }

    fn text(&self) -> String {
        let verdict = match self.0.state() {
            State::Running => "would start now",
            State::Booked => "would be booked for later",
            _ => "would be queued, with no window yet",
        };
        let own = [("Request", verdict.to_owned()), ("Reason", self.0.reason.clone())];
        let sooner = self
            .0
            .alternatives
            .iter()
            .map(|alternative| ("Sooner", format!("with {}, at {}", alternative.flags, local(alternative.start))));
        labelled_lines(own.into_iter().chain(window_facts(&self.0)).chain(sooner)) + &shares(&self.0)
    }
}

/// One line of `berth watch`.
pub fn change_line(revision: u64, allocation: &v1::Allocation) -> String {
    let name = shortened(&allocation.name, 24);
    let user = &allocation.user;
    let is_where_it_moved = |moved: &&v1::Move| is_waiting(allocation) && moved.to == allocation.start;
    let moved = allocation.moves.last().filter(is_where_it_moved);
    let moved = moved.map(|moved| format!("; it moved {}", history::describe_move(moved)));
    let is_not_over = is_waiting(allocation) || allocation.state() == State::Running;
    let exception = allocation.exceptions.last().filter(|_| is_not_over);
    let exception = exception.map(|exception| format!("; it {}", history::describe_exception(exception)));
    escape(&format!(
        "{revision:>6}  {} ({name}, {user}) {}",
        title(allocation),
        describe_state(allocation) + &or_empty(moved) + &or_empty(exception)
    )) + "\n"
}

fn state(allocation: &v1::Allocation) -> String {
    enum_name(allocation.state().as_str_name())
}

/// The GPUs that it holds, or those that it asks for if it holds none.
fn gpus(allocation: &v1::Allocation) -> String {
    if allocation.nodes.is_empty() {
        MinimumSize::of_allocation(allocation).gpus()
    } else {
        gpu_types(allocation.nodes.iter().flat_map(|share| &share.gpus).map(|gpu| gpu.r#type.as_str()))
    }
}

fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((cut, _)) => format!("{}...", &text[..cut]),
        None => text.to_owned(),
    }
}

fn window_facts(allocation: &v1::Allocation) -> [(&'static str, String); 4] {
    [
        ("Start", local(allocation.start)),
        ("End", local(allocation.end)),
        ("Time limit", duration(allocation.time_limit)),
        ("Partition", allocation.partition.clone()),
    ]
}

/// A table of the nodes, then one of the GPUs.
fn shares(allocation: &v1::Allocation) -> String {
    let mut text = String::new();
    let mut nodes = Vec::new();
    let mut gpus = Vec::new();
    for share in &allocation.nodes {
        let name = &share.name;
        let indices = joined(share.gpus.iter().map(|gpu| gpu.index), ",");
        let tasks = share.tasks.to_string();
        let cpus = share.cpus.to_string();
        nodes.push([name.clone(), tasks, cpus, ranges(&share.cores), memory(share.memory_mib), indices]);
        gpus.extend(
            share.gpus.iter().map(|gpu| [format!("{name}:{}", gpu.index), gpu.r#type.clone(), gpu.uuid.clone()]),
        );
    }
    if !nodes.is_empty() {
        text = text + "\n" + &table(["NODE", "TASKS", "CPUS", "CORES", "MEMORY", "GPUS"], nodes);
    }
    if !gpus.is_empty() {
        text = text + "\n" + &table(["GPU", "TYPE", "UUID"], gpus);
    }
    text + &claims(allocation)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn booked(name: &str) -> v1::Allocation {
        let gpus = vec![v1::HeldGpu { index: 3, uuid: "GPU-abc".into(), r#type: "h100".into() }];
        let share = |name: &str| v1::Share { name: name.into(), gpus: gpus.clone(), ..Default::default() };
        v1::Allocation {
            id: 7,
            kind: v1::Kind::Job.into(),
            state: State::Booked.into(),
            name: name.into(),
            reason: "waits for allocation 5".into(),
            nodes: vec![share("gpu01"), share("gpu02")],
            ..Default::default()
        }
    }

    #[test]
    fn a_booking_names_its_nodes_its_gpus_and_what_it_waits_for() {
        let sentence = status_sentence(&booked("train"));
        assert!(sentence.starts_with("job 7 is booked on gpu[01-02] for "), "{sentence}");
        assert!(sentence.ends_with(": waits for allocation 5"), "{sentence}");
        assert!(booked("train").text().contains("gpu02:3  h100  GPU-abc\n"));
        assert!(vec![booked("train")].text().contains("h100:2"));
    }

    #[test]
    fn a_name_cannot_drive_the_terminal_or_forge_a_line() {
        let plain = booked("train");
        let hostile = booked("\x1b[2J\r\n8 job running");
        let views =
            |allocation: v1::Allocation| [allocation.text(), change_line(1, &allocation), vec![allocation].text()];
        for (plain, hostile) in views(plain).into_iter().zip(views(hostile)) {
            assert!(!hostile.contains(['\x1b', '\r']), "{hostile}");
            assert_eq!(hostile.lines().count(), plain.lines().count());
        }
    }

    #[test]
    fn a_forecast_has_no_id() {
        let json = Forecast(booked("train")).json();
        assert_eq!((json.get("id"), json["state"].as_str()), (None, Some("booked")));
    }
}
