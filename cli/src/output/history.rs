//! The history of a booking: its moves, and the promises that could not be kept.

use berth_cli_common::text::enum_name;
use berth_cli_common::text::time::{local, rfc3339};
use berth_proto::v1::{self, r#move};
use serde_json::{Value, json};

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

/// An allocation's moves and exceptions, oldest first, each with a label.
pub fn events(allocation: &v1::Allocation) -> Vec<(&'static str, String)> {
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

pub fn move_json(moved: &v1::Move) -> Value {
    json!({
        "at": rfc3339(moved.at),
        "cause": enum_name(moved.cause().as_str_name()),
        "from": rfc3339(moved.from),
        "to": rfc3339(moved.to),
        "made_room_for": Some(moved.made_room_for).filter(|&id| id > 0),
    })
}

pub fn exception_json(exception: &v1::PromiseException) -> Value {
    let cause = enum_name(exception.cause().as_str_name());
    json!({"at": rfc3339(exception.at), "cause": cause, "promised": rfc3339(exception.promised)})
}
