//! Messages and entries in few words, for the trace.

use berth_ledger::{Action, Change, Entry, Share};
use berth_proto::v1;

use crate::call::Op;
use crate::node::NodeEvent;

fn list<T>(items: impl IntoIterator<Item = T>, words: impl Fn(T) -> String) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(words)).join(", "))
}

pub fn entry(entry: &Entry) -> String {
    let share =
        |share: &Share| format!("{} {:?} {}", share.node, share.cores, list(&share.gpus, |gpu| gpu.uuid.to_string()));
    let change = |change: &Change| match change {
        Change::Submit { id, placement: Some(placement), .. } => {
            format!("submit {id} for {} on {}", placement.window, list(&placement.shares, share))
        }
        Change::Submit { id, .. } => format!("submit {id}"),
        Change::RequeueEnded(ended) => format!("revive {}", ended.id),
        Change::Recover { allocation, .. } => {
            format!(
                "recover {}#{} as {} until {:?}",
                allocation.id,
                allocation.attempt,
                allocation.state(),
                allocation.deadline()
            )
        }
        Change::Update { id, action: Action::Book(placement), .. } => {
            format!("{id} Book {} on {}", placement.window, list(&placement.shares, share))
        }
        Change::Update { id, action, .. } => format!("{id} {action:?}"),
        Change::PutNode(node) => {
            format!("{} with {} GPUs is {:?}", node.spec.name, node.spec.gpus.len(), node.condition)
        }
        Change::RecordKey(record) => format!("call {}", record.digest),
        other => format!("{other:?}"),
    };
    format!("{} {}", entry.time, list(&entry.changes, change))
}

pub fn op(op: &Op) -> String {
    match op {
        Op::Create(draft, work) => format!("create {draft:?} {:?}", work.as_ref().map(|work| &work.arguments)),
        Op::Exec(id, layout, work) => format!("exec in {id} on {:?} nodes {:?}", layout.nodes, work.arguments),
        Op::Cancel(id, step) => format!("cancel {id}, step {step}"),
        Op::Release(id) => format!("release {id}"),
        Op::Requeue(id) => format!("requeue {id}"),
        Op::RequeueFailed(id) => format!("requeue the failed tasks of {id}"),
        Op::Hold(id) => format!("hold {id}"),
        Op::NewLimit(id, limit) => format!("give {id} a limit of {limit}"),
        Op::Extend(id, until) => format!("extend {id} until {until}"),
        Op::Maintain(node, order) => format!("{order:?} for {node}"),
        Op::SetPolicy(policy) => format!("{policy:?}"),
        Op::AddPools => "add the pools".to_owned(),
        Op::AcceptTime => "accept the time".to_owned(),
    }
}

fn attempt(id: Option<v1::AttemptId>) -> String {
    id.map(|id| format!("{}#{}", id.allocation, id.number)).unwrap_or_default()
}

fn flag(is_set: bool, word: &str) -> &str {
    if is_set { word } else { "" }
}

fn ending(ending: &v1::Ending) -> String {
    format!(" {:?}{}", ending.cause(), flag(ending.ran, " ran"))
}

pub fn orders(orders: &v1::Orders) -> String {
    let step = |step: &v1::StepOrder| {
        format!("{}{}{}", step.number, flag(step.work.is_some(), " with work"), flag(step.stop, " stop"))
    };
    let assignment = |assignment: &v1::Assignment| {
        format!(
            "{} for {} ms{} {}",
            attempt(assignment.id),
            assignment.remaining_ms,
            flag(assignment.stop, " stop"),
            list(&assignment.steps, step)
        )
    };
    format!("index {} {}", orders.index, list(&orders.assignments, assignment))
}

pub fn report(report: &v1::Report) -> String {
    let step = |step: &v1::attempt_report::StepReport| {
        format!("{}{}", step.number, step.ending.as_ref().map(ending).unwrap_or_default())
    };
    list(report.attempts.iter().chain(&report.results), |report| {
        format!("{}{} {}", attempt(report.id), flag(report.released, " released"), list(&report.steps, step))
    })
}

pub fn node_event(node_event: &NodeEvent) -> String {
    match node_event {
        NodeEvent::Launched { attempt, step, gpus } => {
            format!("step {step} of {}#{} is launched on {gpus:?}", attempt.allocation, attempt.number)
        }
        NodeEvent::Ended { attempt, step, ending: how } => {
            format!("step {step} of {}#{} ends:{}", attempt.allocation, attempt.number, ending(how))
        }
        NodeEvent::Hazard(_) => "a task resists".to_owned(),
    }
}
