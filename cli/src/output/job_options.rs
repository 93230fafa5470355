//! An allocation's options and the history of its booking, in words and in JSON.

use berth_cli_common::allocation::{job_options, task_name};
use berth_cli_common::text::time::{duration, local, rfc3339, seconds};
use berth_cli_common::text::{enum_name, joined, non_empty, or_empty};
use berth_proto::v1::{self, dependency, r#move};
use serde_json::{Value, json};

/// Such as `0-3,7`.
pub fn indices(set: Option<&v1::Runs>) -> String {
    let run = |run: &v1::runs::Run| {
        if run.first == run.last { run.first.to_string() } else { format!("{}-{}", run.first, run.last) }
    };
    joined(set.iter().flat_map(|set| &set.runs).map(run), ",")
}

fn kind(dependency: &v1::Dependency) -> String {
    enum_name(dependency.kind().as_str_name()).replace('_', "")
}

/// As the flag would give them.
pub fn dependencies(terms: &v1::Terms) -> String {
    let one = |dependency: &v1::Dependency| {
        let index = or_empty(dependency.array_index.map(|index| format!("_{index}")));
        let delay = or_empty(
            dependency.delay.filter(|delay| delay.seconds > 0).map(|delay| format!("+{}", delay.seconds / 60)),
        );
        match dependency.kind() {
            dependency::Kind::Singleton => kind(dependency),
            _ => format!("{}:{}{index}{delay}", kind(dependency), dependency.id),
        }
    };
    joined(terms.dependencies.iter().map(one), if terms.any_dependency { "?" } else { "," })
}

pub fn facts(allocation: &v1::Allocation) -> [(&'static str, String); 14] {
    let terms = job_options(allocation);
    let progress = allocation.progress.clone().unwrap_or_default();
    let array = |array: &v1::Array| {
        indices(array.indices.as_ref()) + &or_empty(array.throttle.map(|most| format!(", {most} at a time")))
    };
    let yes = |is_so: bool| or_empty(is_so.then_some("yes"));
    [
        ("Account", terms.account.clone()),
        ("Comment", terms.comment.clone()),
        ("Task", or_empty(task_name(allocation))),
        ("Tasks", or_empty(terms.array.as_ref().map(array))),
        ("Not yet booked", indices(progress.waiting.as_ref())),
        ("Succeeded", indices(progress.succeeded.as_ref())),
        ("Failed", indices(progress.failed.as_ref())),
        ("Depends on", dependencies(&terms)),
        ("In reservation", or_empty(terms.within)),
        ("Shared with", terms.shared_with.join(", ")),
        ("Preemptible", yes(terms.preemptible)),
        ("Deadline", local(terms.deadline)),
        (
            "Warning",
            or_empty(
                terms
                    .warning
                    .map(|warning| format!("signal {}, {} before its end", warning.number, duration(warning.lead))),
            ),
        ),
        ("Nice", or_empty(Some(terms.nice).filter(|&nice| nice != 0))),
    ]
}

pub fn describe_move(moved: &v1::Move) -> String {
    let cause = match moved.cause() {
        r#move::Cause::PulledForward => "devices came free sooner".to_owned(),
        r#move::Cause::MadeRoom => format!("to make room for allocation {}", moved.made_room_for),
        r#move::Cause::ByRequest => "it was updated or held".to_owned(),
        other => enum_name(other.as_str_name()).replace('_', " "),
    };
    match moved.to {
        None => format!("from {} back to the queue: {cause}", local(moved.from)),
        to if to == moved.from => format!("to other devices: {cause}"),
        to => format!("from {} to {}: {cause}", local(moved.from), local(to)),
    }
}

pub fn describe_exception(exception: &v1::PromiseException) -> String {
    let cause = enum_name(exception.cause().as_str_name()).replace('_', " ");
    format!("was promised {}; {cause} at {}", local(exception.promised), local(exception.at))
}

/// Its moves and exceptions, oldest first.
pub fn history(allocation: &v1::Allocation) -> Vec<(&'static str, String)> {
    let moves = allocation
        .moves
        .iter()
        .map(|moved| (moved.at, "Moved", format!("{} (at {})", describe_move(moved), local(moved.at))));
    let exceptions =
        allocation.exceptions.iter().map(|exception| (exception.at, "Exception", describe_exception(exception)));
    let mut events: Vec<_> = moves.chain(exceptions).collect();
    events.sort_by_key(|(at, ..)| at.map(|at| (at.seconds, at.nanos)));
    events.into_iter().map(|(_, what, event)| (what, event)).collect()
}

/// The fields that an allocation's JSON has for them.
pub fn json(allocation: &v1::Allocation) -> Value {
    let terms = job_options(allocation);
    let dependency = |dependency: &v1::Dependency| {
        let id = Some(dependency.id).filter(|_| dependency.kind() != dependency::Kind::Singleton);
        json!({"type": kind(dependency), "id": id, "array_index": dependency.array_index, "delay_s": dependency.delay.map(|delay| delay.seconds)})
    };
    let array = |array: &v1::Array| {
        let progress = allocation.progress.clone().unwrap_or_default();
        json!({
            "indices": indices(array.indices.as_ref()),
            "throttle": array.throttle,
            "waiting": indices(progress.waiting.as_ref()),
            "succeeded": indices(progress.succeeded.as_ref()),
            "failed": indices(progress.failed.as_ref()),
        })
    };
    let moved = |moved: &v1::Move| {
        let cause = enum_name(moved.cause().as_str_name());
        let made_room_for = Some(moved.made_room_for).filter(|&id| id > 0);
        json!({"at": rfc3339(moved.at), "cause": cause, "from": rfc3339(moved.from), "to": rfc3339(moved.to), "made_room_for": made_room_for})
    };
    let warning = |warning: v1::terms::Signal| json!({"signal": warning.number, "before_s": seconds(warning.lead), "script_only": warning.script_only});
    json!({
        "account": non_empty(&terms.account),
        "comment": non_empty(&terms.comment),
        "nice": terms.nice,
        "parent": terms.within,
        "shared_with": terms.shared_with,
        "array": terms.array.as_ref().map(array),
        "array_id": terms.task.map(|task| task.array),
        "array_index": terms.task.map(|task| task.index),
        "dependencies": Value::from_iter(terms.dependencies.iter().map(dependency)),
        "any_dependency": terms.any_dependency,
        "deadline": rfc3339(terms.deadline),
        "preemptible": terms.preemptible,
        "requeue": terms.requeue,
        "warning": terms.warning.map(warning),
        "moves": Value::from_iter(allocation.moves.iter().map(moved)),
    })
}
