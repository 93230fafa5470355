//! What an allocation asks for, in `berth show` and in JSON.
//!
//! The fields come from the table in [`berth_formats::options`], so a new one needs no change here. This module only
//! adds how far an array has come.

use berth_formats::idset;
use berth_formats::options::{request_facts, request_json};
use berth_ledger::RequestSpec;
use berth_proto::v1;
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

/// The lines of `berth show`, as labels and texts.
pub fn lines(allocation: &v1::Allocation) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    for (label, text) in request_facts(&decode(allocation).unwrap_or_default(), &TimeZone::system()) {
        lines.push((label, text));
        if label == "Tasks" {
            lines.extend(["Not yet booked", "Succeeded", "Failed"].into_iter().zip(array_progress(allocation)));
        }
    }
    lines
}

/// The keys to add to the allocation's JSON.
pub fn json_fields(allocation: &v1::Allocation) -> Map<String, Value> {
    let spec = decode(allocation);
    let has_request = spec.is_some();
    let mut fields = request_json(&spec.unwrap_or_default());
    if !has_request {
        fields.insert("request".into(), Value::Null);
    }
    if let Some(Value::Object(array)) = fields.get_mut("array") {
        for (key, indices) in ["waiting", "succeeded", "failed"].into_iter().zip(array_progress(allocation)) {
            array.insert(key.into(), indices.into());
        }
    }
    fields
}

fn decode(allocation: &v1::Allocation) -> Option<RequestSpec> {
    allocation.request.clone()?.try_into().ok()
}

/// The tasks that are waiting, have succeeded and have failed, each as a list such as `0-3,7`.
fn array_progress(allocation: &v1::Allocation) -> [String; 3] {
    let v1::ArrayProgress { waiting, succeeded, failed } = allocation.progress.clone().unwrap_or_default();
    [waiting, succeeded, failed].map(|tasks| {
        let runs = tasks.unwrap_or_default().runs;
        idset::format_runs(runs.iter().map(|run| (run.first, run.last)))
    })
}

#[cfg(test)]
mod tests {
    use berth_ledger::Span;

    use super::*;

    #[test]
    fn the_minimum_time_reaches_the_json() {
        let mut spec = RequestSpec::default();
        spec.options.least_time = Some(Span::from_secs(600));
        let allocation = v1::Allocation { request: Some((&spec).into()), ..Default::default() };
        assert_eq!(json_fields(&allocation)["time_min_s"], 600);
    }

    #[test]
    fn an_arrays_progress_follows_its_tasks() {
        let runs = |first, last| Some(v1::Runs { runs: vec![v1::runs::Run { first, last }] });
        let terms = v1::Terms { array: Some(v1::Array { indices: runs(0, 3), throttle: None }), ..Default::default() };
        let allocation = v1::Allocation {
            request: Some(v1::Request { terms: Some(terms), ..Default::default() }),
            progress: Some(v1::ArrayProgress { waiting: runs(1, 3), succeeded: runs(0, 0), failed: None }),
            ..Default::default()
        };
        let expected =
            serde_json::json!({"indices": "0-3", "throttle": null, "waiting": "1-3", "succeeded": "0", "failed": ""});
        assert_eq!(json_fields(&allocation)["array"], expected);
        let shown = lines(&allocation).into_iter().filter(|(_, text)| !text.is_empty());
        let shown = Vec::from_iter(shown.map(|(label, text)| format!("{label}: {text}")));
        assert_eq!(shown, ["Tasks: 0-3", "Not yet booked: 1-3", "Succeeded: 0"]);
    }
}
