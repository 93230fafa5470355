//! CancelMatching: cancels what a filter chooses.

use berth_client::is_transient;
use berth_ledger::AllocationId;
use berth_planner::WriteContext;
use berth_proto::convert::InvalidMessage;
use berth_proto::v1;
use berth_proto::v1::cancel_outcome::{KeptReservation, Outcome};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryFutureExt, stream};
use tonic::Status;

use super::create::describe_refusal;
use crate::api::auth::caller::{Caller, key_of_part};
use crate::api::service::{Service, task_failure_status};
use crate::query::Choice;

pub type CancelOutcomes = BoxStream<'static, Result<v1::CancelOutcome, Status>>;

/// This many share a commit.
const CANCELS_AT_ONCE: usize = 64;

/// An allocation, or one index of an array, and what to do about it.
type Target = (AllocationId, Option<u32>, Choice);

#[derive(Clone)]
struct Cancellation {
    service: Service,
    caller: Caller,
    write: WriteContext,
    step: u32,
}

impl Service {
    /// Any controller can run this, since each cancel finds the leader by itself.
    pub async fn start_cancel_matching(
        &self,
        caller: Caller,
        request: v1::CancelMatchingRequest,
    ) -> Result<CancelOutcomes, Status> {
        let write = caller.write("CancelMatching", &request.key, &request)?;
        let (mut filter, step) = (request.filter.unwrap_or_default(), request.step);
        if filter == v1::Filter::default() {
            return Err(InvalidMessage::field("filter", "set at least one of its fields").into());
        }
        if step > 0 && filter.ids.len() != 1 {
            return Err(InvalidMessage::field("step", "the filter must have exactly one id").into());
        }
        if filter.user.is_empty() && filter.users.is_empty() && !caller.is_operator {
            filter.user = caller.user.to_string();
        }
        // Without a quorum the call itself must fail, so that the client looks elsewhere and in the end gives up.
        self.controller.catch_up().await?;
        let allowance = self.allowances.of(caller.user.as_str());
        let cancellation = Cancellation { service: self.clone(), caller, write, step };
        // Choosing among many allocations can take longer than a client waits for an answer, so it is part of the stream.
        let outcomes = async move {
            let permit = allowance.cancel_matching_permit().await;
            let choose = cancellation.service.read(move |reader| reader.choose_to_cancel(filter));
            let lists = allowance.as_caller(choose).await?;
            Ok::<_, Status>(stream::iter(lists).flat_map(move |choices| {
                let _until_the_stream_ends = &permit;
                let (cancellation, allowance) = (cancellation.clone(), allowance.clone());
                // Each is a task, so that none is left holding a reader's thread if the caller stops reading.
                let start = move |target| tokio::spawn(allowance.as_caller(cancellation.clone().carry_out(target)));
                let tasks = stream::iter(choices).flat_map(targets).map(start).buffered(CANCELS_AT_ONCE);
                tasks.map(|joined| joined.map_err(task_failure_status)?)
            }))
        };
        Ok(Box::pin(outcomes.try_flatten_stream()))
    }
}

fn targets((id, choice): (AllocationId, Choice)) -> impl Stream<Item = Target> {
    let Choice::CancelTasks(tasks) = choice else { return stream::iter([(id, None, choice)]).left_stream() };
    let indices = Vec::from_iter(tasks.runs()).into_iter().flat_map(|(first, last)| first..=last);
    stream::iter(indices).map(move |index| (id, Some(index), Choice::Cancel)).right_stream()
}

impl Cancellation {
    /// An unknown outcome ends the stream. The caller then repeats the call.
    async fn carry_out(self, (id, array_index, choice): Target) -> Result<v1::CancelOutcome, Status> {
        let Self { service, caller, write, step } = self;
        let outcome = match choice {
            Choice::KeepMaintenance => Outcome::KeptMaintenance(true),
            Choice::KeepFor(job) => {
                let job_inside = Some(Box::new(service.get_described(job).await?));
                Outcome::KeptReservation(KeptReservation { job_inside })
            }
            Choice::Cancel | Choice::CancelTasks(_) => {
                let task = array_index.map(|index| format!("_{index}")).unwrap_or_default();
                let key = key_of_part(&write, format_args!("{id}{task}")).to_string();
                match service.cancel_as(caller, v1::CancelRequest { key, id: id.0, step, array_index }).await {
                    Ok(cancelled) => Outcome::Cancelled(Box::new(cancelled.into_inner())),
                    Err(status) if is_transient(&status) => return Err(status),
                    Err(status) => Outcome::Refused(describe_refusal(&status)),
                }
            }
        };
        Ok(v1::CancelOutcome { id: id.0, array_index, outcome: Some(outcome) })
    }
}
