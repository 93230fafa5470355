//! An allocation in JSON. Every field is always there, as null or `[]` when it is empty.

use berth_cli_common::text::time::{rfc3339, seconds};
use berth_cli_common::text::{enum_name, non_empty};
use berth_proto::convert::Timestamp;
use berth_proto::v1;
use serde_json::{Value, json};

use super::flux::claim_json;
use super::{history, request};

pub fn allocation(allocation: &v1::Allocation) -> Value {
    let files = allocation.log_files.as_ref();
    let mut fields = json!({
        "id": allocation.id,
        "kind": enum_name(allocation.kind().as_str_name()),
        "state": enum_name(allocation.state().as_str_name()),
        "user": allocation.user,
        "name": allocation.name,
        "partition": non_empty(&allocation.partition),
        "time_limit_s": seconds(allocation.time_limit),
        "submitted": rfc3339(allocation.submitted),
        "start_by": rfc3339(allocation.start_by),
        "start": rfc3339(allocation.start),
        "end": rfc3339(allocation.end),
        "fixed": allocation.fixed,
        "held": allocation.held,
        "reason": non_empty(&allocation.reason),
        "wait_reason": non_empty(&allocation.wait_reason),
        "wait_facts": allocation.wait_facts.as_ref().map(wait_facts),
        "blocked_by": allocation.blocked_by,
        "attempt": allocation.attempt,
        "exit_code": allocation.exit_code,
        "signal": allocation.signal,
        "usage": allocation.usage.map(usage),
        "nodes": shares(allocation),
        "pools": Value::from_iter(allocation.pools.iter().map(claim_json)),
        "groups": Value::from_iter(allocation.groups.iter().map(claim_json)),
        "key": non_empty(&allocation.key),
        "stdout": files.map(|files| &files.stdout),
        "stderr": files.map(|files| non_empty(&files.stderr).unwrap_or(&files.stdout)),
        "exceptions": Value::from_iter(allocation.exceptions.iter().map(history::exception_json)),
        "version": allocation.version,
    });
    for (key, value) in request::json_fields(allocation) {
        fields[key] = value;
    }
    fields["moves"] = allocation.moves.iter().map(history::move_json).collect();
    fields
}

fn wait_facts(facts: &v1::WaitFacts) -> Value {
    json!({
        "user": non_empty(&facts.user),
        "account": non_empty(&facts.account),
        "rule": non_empty(&facts.rule),
        "limit": facts.limit,
        "nodes": facts.nodes,
        "partitions": facts.partitions,
    })
}

fn usage(usage: v1::Usage) -> Value {
    json!({
        "peak_memory_mib": usage.peak_memory_mib,
        "cpu_s": usage.cpu_ms as f64 / 1000.0,
        "mean_gpu_percent": usage.mean_gpu_percent(),
    })
}

fn shares(allocation: &v1::Allocation) -> Value {
    let mut tasks = allocation.tasks_by_node().unwrap_or_default().into_iter();
    let released = |node: &v1::Share| allocation.released.get(&node.name).copied();
    allocation.nodes.iter().map(|node| share(node, &tasks.next().unwrap_or_default(), released(node))).collect()
}

fn share(share: &v1::Share, tasks: &[v1::PlacedTask], released: Option<Timestamp>) -> Value {
    let gpu = |gpu: &v1::HeldGpu| json!({"index": gpu.index, "uuid": gpu.uuid, "type": gpu.r#type});
    let specialized = share.binding.as_ref().map_or(&[][..], |binding| &binding.specialized_cores);
    let task =
        |task: &v1::PlacedTask| json!({"rank": task.rank, "cpus": task.cpus, "cores": task.cores, "gpus": task.gpus});
    json!({
        "name": share.name,
        "tasks": share.tasks,
        "cpus": share.cpus,
        "cores": Vec::from_iter(share.cores.iter().filter(|core| !specialized.contains(core))),
        "specialized_cores": specialized,
        "memory_mib": share.memory_mib,
        "gpus": Value::from_iter(share.gpus.iter().map(gpu)),
        "released": rfc3339(released),
        "task_list": Value::from_iter(tasks.iter().map(task)),
    })
}

#[cfg(test)]
mod tests {
    use berth_proto::convert::Duration;

    use super::*;

    #[test]
    fn a_queued_allocation_has_every_field_and_holds_nothing() {
        let json = allocation(&v1::Allocation { state: v1::State::Queued.into(), ..Default::default() });
        for field in ["partition", "start_by", "start", "end", "reason", "wait_reason", "exit_code", "signal", "stdout"]
        {
            assert_eq!(json.get(field), Some(&Value::Null), "{field}");
        }
        for field in ["blocked_by", "nodes", "pools", "exceptions"] {
            assert_eq!(json[field], json!([]), "{field}");
        }
    }

    #[test]
    fn words_times_and_lengths_have_their_documented_forms() {
        let json = allocation(&v1::Allocation {
            kind: v1::Kind::Job.into(),
            state: v1::State::OutOfMemory.into(),
            time_limit: Some(Duration { seconds: 7200, nanos: 0 }),
            start: Some(Timestamp { seconds: 1_799_053_200, nanos: 0 }),
            ..Default::default()
        });
        let printed = ["kind", "state", "time_limit_s", "start"].map(|field| json[field].to_string());
        assert_eq!(printed, ["\"job\"", "\"out_of_memory\"", "7200", "\"2027-01-04T09:00:00Z\""]);
        assert_eq!(seconds(Some(Duration { seconds: 1, nanos: 100_000_000 })).to_string(), "1.1");
    }
}
