//! CancelMatching: chooses what a filter cancels, and cancels it in a safe order.

use std::collections::BTreeSet;

use berth_client::is_transient;
use berth_ledger::KeyDigest;
use berth_proto::convert::{self, InvalidMessage};
use berth_proto::v1;
use berth_proto::v1::cancel_outcome::{KeptReservation, Outcome};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, stream};
use tonic::Status;

use super::create::describe_refusal;
use crate::api::auth::caller::Caller;
use crate::api::service::Service;

pub type CancelOutcomes = BoxStream<'static, Result<v1::CancelOutcome, Status>>;

/// What to do about one allocation that matches.
enum Choice {
    Cancel { id: u64, array_index: Option<u32> },
    Keep { id: u64, why: Outcome },
}

impl Service {
    /// Any controller can run this, since each cancel finds the leader by itself.
    pub async fn start_cancel_matching(
        &self,
        caller: Caller,
        request: v1::CancelMatchingRequest,
    ) -> Result<CancelOutcomes, Status> {
        let key = caller.write("CancelMatching", &request.key, &request)?.key_digest();
        let (mut filter, step) = (request.filter.unwrap_or_default(), request.step);
        if filter == v1::Filter::default() {
            return Err(InvalidMessage::field("filter", "set at least one of its fields").into());
        }
        if step > 0 && filter.ids.len() != 1 {
            return Err(InvalidMessage::field("step", "the filter must have exactly one id").into());
        }
        if filter.user.is_empty() && !caller.is_operator {
            filter.user = caller.user.to_string();
        }
        // Without a quorum the call itself must fail, so that the client looks elsewhere and in the end gives up.
        self.controller.catch_up().await?;
        let service = self.clone();
        // Choosing among many allocations can take longer than a client waits for an answer, so it is part of the stream.
        let outcomes = async move {
            let permit = service.allowances.costly_call_permit(&caller.user).await;
            let choices = service.choose(filter).await?;
            drop(permit);
            Ok::<_, Status>(stream::iter(choices).then(move |choice| {
                let (service, caller) = (service.clone(), caller.clone());
                async move { service.carry_out(caller, key, step, choice).await }
            }))
        };
        Ok(Box::pin(outcomes.try_flatten_stream()))
    }

    /// Chooses nothing that the filter does not match. Allocations that wait come first, so that none of them starts on
    /// the devices that a running one frees.
    async fn choose(&self, filter: v1::Filter) -> Result<Vec<Choice>, Status> {
        let mut matching = self.list_all(filter.clone()).await?;
        matching.sort_by_key(v1::Allocation::state);
        let matching_ids = BTreeSet::from_iter(matching.iter().map(|allocation| allocation.id));
        // Only a state or a time can match some of an array's tasks and not the others.
        let may_split_arrays = !filter.states.is_empty() || filter.from.or(filter.to).is_some();

        let mut choices = Vec::new();
        for allocation in matching {
            let (id, kind) = (allocation.id, allocation.kind());
            let inside = match kind {
                v1::Kind::Maintenance if !filter.ids.contains(&id) => {
                    choices.push(Choice::Keep { id, why: Outcome::KeptMaintenance(true) });
                    continue;
                }
                v1::Kind::Array if may_split_arrays => {
                    self.list_all(v1::Filter { array: id, ..Default::default() }).await?
                }
                v1::Kind::Reservation => self.list_all(v1::Filter { within: id, ..Default::default() }).await?,
                _ => Vec::new(),
            };
            let must_stay =
                |job: &v1::Allocation| !matching_ids.contains(&job.id) && job.state() != v1::State::Releasing;
            match inside.into_iter().find(must_stay) {
                None => choices.push(Choice::Cancel { id, array_index: None }),
                Some(_) if kind == v1::Kind::Array => {
                    let waiting = convert::indices(allocation.progress.and_then(|progress| progress.waiting));
                    choices.extend(waiting.iter().map(|index| Choice::Cancel { id, array_index: Some(index) }));
                }
                Some(job) => {
                    let why = Outcome::KeptReservation(KeptReservation { job_inside: Some(Box::new(job)) });
                    choices.push(Choice::Keep { id, why });
                }
            }
        }
        Ok(choices)
    }

    async fn list_all(&self, filter: v1::Filter) -> Result<Vec<v1::Allocation>, Status> {
        let mut request = v1::ListRequest { filter: Some(filter), ..Default::default() };
        let mut found = Vec::new();
        loop {
            let page = self.list_page(request.clone()).await?;
            found.extend(page.allocations);
            if page.next_page_token.is_empty() {
                return Ok(found);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// An unknown outcome ends the stream. The caller then repeats the call.
    async fn carry_out(
        &self,
        caller: Caller,
        key: KeyDigest,
        step: u32,
        choice: Choice,
    ) -> Result<v1::CancelOutcome, Status> {
        let (id, array_index) = match choice {
            Choice::Cancel { id, array_index } => (id, array_index),
            Choice::Keep { id, why } => return Ok(v1::CancelOutcome { id, array_index: None, outcome: Some(why) }),
        };
        // Each cancel needs a key of its own, and the same one when the call is repeated.
        let task = array_index.map(|index| format!("_{index}")).unwrap_or_default();
        let key = format!("{:x}-{id}{task}", u128::from_be_bytes(key.0));
        let outcome = match self.cancel_as(caller, v1::CancelRequest { key, id, step, array_index }).await {
            Ok(cancelled) => Outcome::Cancelled(Box::new(cancelled.into_inner())),
            Err(status) if is_transient(&status) => return Err(status),
            Err(status) => Outcome::Refused(describe_refusal(&status)),
        };
        Ok(v1::CancelOutcome { id, array_index, outcome: Some(outcome) })
    }
}
