//! An allocation in JSON. Every field is always there, as null or `[]` when it is empty.

use berth_proto::v1::{self, request, resources};
use serde_json::{Value, json};

use super::time::{rfc3339, seconds};
use super::{present, word};

pub fn allocation(allocation: &v1::Allocation) -> Value {
    let exception = |exception: &v1::PromiseException| {
        let cause = word(exception.cause().as_str_name());
        json!({"at": rfc3339(exception.at), "cause": cause, "promised": rfc3339(exception.promised)})
    };
    let files = allocation.log_files.as_ref();
    json!({
        "id": allocation.id,
        "kind": word(allocation.kind().as_str_name()),
        "state": word(allocation.state().as_str_name()),
        "user": allocation.user,
        "name": allocation.name,
        "partition": present(&allocation.partition),
        "time_limit_s": seconds(allocation.time_limit),
        "submitted": rfc3339(allocation.submitted),
        "start_by": rfc3339(allocation.start_by),
        "start": rfc3339(allocation.start),
        "end": rfc3339(allocation.end),
        "fixed": allocation.fixed,
        "held": allocation.held,
        "reason": present(&allocation.reason),
        "blocked_by": allocation.blocked_by,
        "attempt": allocation.attempt,
        "exit_code": allocation.exit_code,
        "signal": allocation.signal,
        "usage": allocation.usage.map(usage),
        "nodes": Value::from_iter(allocation.nodes.iter().map(share)),
        "pools": [],
        "request": allocation.request.as_ref().map(request),
        "key": present(&allocation.key),
        "stdout": files.map(|files| &files.stdout),
        "stderr": files.map(|files| present(&files.stderr).unwrap_or(&files.stdout)),
        "exceptions": Value::from_iter(allocation.exceptions.iter().map(exception)),
        "version": allocation.version,
    })
}

fn usage(usage: v1::Usage) -> Value {
    json!({
        "peak_memory_mib": usage.peak_memory_mib,
        "cpu_s": usage.cpu_ms as f64 / 1000.0,
        "mean_gpu_percent": usage.mean_gpu_percent(),
    })
}

fn share(share: &v1::Share) -> Value {
    let gpu = |gpu: &v1::HeldGpu| json!({"index": gpu.index, "uuid": gpu.uuid, "type": gpu.r#type});
    json!({
        "name": share.name,
        "tasks": share.tasks,
        "cpus": share.cpus,
        "cores": share.cores,
        "memory_mib": share.memory_mib,
        "gpus": Value::from_iter(share.gpus.iter().map(gpu)),
    })
}

fn request(request: &v1::Request) -> Value {
    let asked = request.resources.clone().unwrap_or_default();
    let gpus = |gpus: &v1::GpuRequest| {
        let kind = present(&gpus.r#type);
        json!({"type": kind, "total": gpus.total, "per_node": gpus.per_node, "per_task": gpus.per_task})
    };
    let memory = |memory| match memory {
        resources::Memory::MemoryPerNodeMib(mib) => json!({"per": "node", "mib": mib}),
        resources::Memory::MemoryPerCpuMib(mib) => json!({"per": "cpu", "mib": mib}),
        resources::Memory::MemoryPerGpuMib(mib) => json!({"per": "gpu", "mib": mib}),
        resources::Memory::AllMemory(_) => json!({"per": "node", "mib": null}),
    };
    let (begin, at) = match request.start {
        None => (None, None),
        Some(request::Start::NotBefore(time)) => (Some(time), None),
        Some(request::Start::At(time)) => (None, Some(time)),
    };
    json!({
        "min_nodes": asked.min_nodes,
        "max_nodes": asked.max_nodes,
        "tasks": asked.tasks,
        "tasks_per_node": asked.tasks_per_node,
        "cpus_per_task": asked.cpus_per_task,
        "cpus_per_gpu": asked.cpus_per_gpu,
        "memory": asked.memory.map(memory),
        "gpus": asked.gpus.as_ref().map(gpus),
        "exclusive": asked.exclusive,
        "partitions": asked.partitions,
        "features": asked.features,
        "named_nodes": asked.named_nodes,
        "excluded_nodes": asked.excluded_nodes,
        "begin": rfc3339(begin),
        "at": rfc3339(at),
    })
}

#[cfg(test)]
mod tests {
    use berth_proto::convert::{Duration, Timestamp};

    use super::*;

    #[test]
    fn a_queued_allocation_has_every_field_and_holds_nothing() {
        let json = allocation(&v1::Allocation { state: v1::State::Queued.into(), ..Default::default() });
        for field in ["partition", "start_by", "start", "end", "reason", "exit_code", "signal", "stdout"] {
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
