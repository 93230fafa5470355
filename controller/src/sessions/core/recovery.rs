//! The part of a session in which a node tells a restored ledger what has happened since the backup.

use std::io;
use std::sync::Arc;

use berth_ledger::{Allocation, AllocationId, Epoch, Kind, Ledger, NodeName, Run, Time};
use berth_planner::{AttemptReport, RunRecord};
use berth_proto::v1;
use prost::Message;

use super::attempt_id::attempt_id;
use crate::schema::store;
use crate::state::{State, Tables};

/// Each node of a job stores all of the job's shares if there are at most this many. A wider job's are gathered from
/// its nodes.
const MAX_SHARES_RECORDED: usize = 64;

pub(super) fn encode_record(allocation: &Allocation, run: &Run) -> Vec<u8> {
    let has_shares = run.placement.shares.len() <= MAX_SHARES_RECORDED;
    let mut placement = store::Placement::from(&*run.placement);
    for share in placement.shares.iter_mut().filter(|_| !has_shares) {
        *share = v1::Share { name: std::mem::take(&mut share.name), ..Default::default() };
    }
    let record = store::RunRecord {
        submission: Some((&*allocation.submission).into()),
        submitted: allocation.submitted.millis(),
        placement: Some(placement),
        has_shares,
        started: run.started.millis(),
        outcome: allocation.outcome().map(Into::into),
    };
    record.encode_to_vec()
}

/// A record that a node's disk has damaged counts as none, so that the node can still report the rest.
pub(super) fn decode_record(bytes: &[u8]) -> Option<Arc<RunRecord>> {
    let stored = store::RunRecord::decode(bytes).ok()?;
    Some(Arc::new(RunRecord {
        submission: Arc::new(stored.submission?.try_into().ok()?),
        submitted: Time::from_millis(stored.submitted),
        placement: stored.placement?.try_into().ok()?,
        has_shares: stored.has_shares,
        started: Time::from_millis(stored.started),
        outcome: stored.outcome.map(TryInto::try_into).transpose().ok()?,
    }))
}

/// Finds the allocations and arrays that reported attempts belong to, since the scheduler knows only the live ones.
/// Results that can tell the ledger nothing are dropped.
pub fn look_up_reported(
    state: &State,
    tables: &impl Tables,
    attempts: &mut Vec<AttemptReport>,
) -> io::Result<Vec<Arc<Allocation>>> {
    let mut records = Vec::new();
    for report in std::mem::take(attempts) {
        let task = report.record.as_ref().and_then(|record| record.submission.request.options.task);
        let own = state.find(tables, report.allocation)?;
        let array = task.map(|task| state.find(tables, task.array)).transpose()?.flatten();
        let matters = match &own {
            _ if !report.forgotten => true,
            Some(own) => own.is_live() || own.is_older_than(report.epoch, report.number),
            None => {
                array.as_ref().is_some_and(|array| array.is_live())
                    || report.record.as_ref().is_some_and(|record| record.placement.shares.len() > 1)
            }
        };
        if matters {
            records.extend(own.into_iter().chain(array));
            attempts.push(report);
        }
    }
    Ok(records)
}

pub(super) fn results_request(ledger: &Ledger, node: &NodeName) -> Option<v1::ResultsRequest> {
    ledger.fleet().node(node.as_str()).filter(|node| node.condition.unreconciled)?;
    let started = ledger.holders(node).map_while(|holder| Some(attempt_id(holder, holder.run()?, node)));
    Some(v1::ResultsRequest { attempts: started.filter(|id| id.epoch < ledger.header().epoch.0).collect() })
}

/// The order to stop a reported attempt that is in no assignment, if it needs one.
///
/// A node lets an attempt of an earlier epoch run on if its orders leave it out, so one that the ledger knows to be
/// over must be stopped. So must one that a reservation has replaced, for the node to report how it ended.
pub(super) fn stop_order(
    ledger: &Ledger,
    tables: &impl Tables,
    node: &NodeName,
    report: &v1::AttemptReport,
) -> io::Result<Option<v1::Assignment>> {
    let v1::AttemptId { epoch, allocation, number } = report.id.unwrap_or_default();
    let (epoch, id, header) = (Epoch(epoch), AllocationId(allocation), ledger.header());
    let stop = || v1::Assignment { id: report.id, end_ms: report.end_ms, stop: true, ..Default::default() };
    let live = ledger.allocation(id).filter(|live| live.run().is_some_and(|run| run.epoch == epoch));
    if let Some(reservation) = live.filter(|live| live.submission.kind == Kind::Reservation) {
        let is_over = number < reservation.attempt_on(node) || reservation.outcome().is_some();
        return Ok((is_over && !report.released).then(stop));
    }
    if report.released || epoch >= header.epoch || !header.may_be_restored() {
        return Ok(None);
    }
    let is_over = |known: &Allocation| {
        // After a restore a reservation starts again without waiting for its nodes, so a new start does not show that
        // the old attempt is over.
        let began_again = !known.submission.kind.is_job() && known.run().is_some_and(|run| run.epoch > epoch);
        let was_ended = known.outcome().is_some_and(|outcome| outcome.ordered_in > epoch);
        was_ended || !began_again && !known.is_older_than(epoch, number)
    };
    let is_over = match ledger.allocation(id) {
        Some(live) => is_over(live),
        None => tables.ended(id)?.is_some_and(|ended| is_over(&ended)),
    };
    Ok(is_over.then(stop))
}
