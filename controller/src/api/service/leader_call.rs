//! Gives one call's commands to the leader on this controller.

use std::sync::Arc;
use std::time::Instant;

use berth_planner::SchedulerError;
use berth_proto::convert::Timestamp;
use berth_proto::v1;
use futures::TryFutureExt;
use tonic::Status;

use crate::clocks;
use crate::group::Controller;
use crate::leader::core::{Outcome, UserCommand};
use crate::leader::runtime::{Leadership, rejection_status};
use crate::query::times;

pub struct LeaderCall<'a> {
    controller: &'a Controller,
    pub leadership: Arc<Leadership>,
    action: Option<Box<v1::Action>>,
}

impl<'a> LeaderCall<'a> {
    pub fn new(controller: &'a Controller, leadership: Arc<Leadership>) -> Self {
        Self { controller, leadership, action: None }
    }

    /// Has each later command record an operator's action, in the same log entry as its change.
    pub fn record(&mut self, action: v1::Action) {
        self.action = Some(Box::new(action));
    }

    /// Returns once the result is committed, or known to be up to date. After a `Status`, the outcome is unknown.
    pub fn execute(
        &self,
        command: UserCommand,
    ) -> impl Future<Output = Result<Result<Outcome, SchedulerError>, Status>> {
        let began = Instant::now();
        let result = self.leadership.execute(self.controller, command, self.action.clone());
        result.inspect_ok(move |_| self.controller.counters().write_seconds.observe(began.elapsed().as_secs_f64()))
    }

    /// Like [`execute`](Self::execute), for a caller that passes any refusal on.
    pub async fn commit(&self, command: UserCommand) -> Result<Outcome, Status> {
        self.execute(command).await?.map_err(rejection_status)
    }

    /// Give it all the times of the call at once, so that they are converted alike.
    pub fn to_ledger_time<'t>(&self, times: impl IntoIterator<Item = &'t mut Timestamp>) {
        let times = Vec::from_iter(times);
        if !times.is_empty() {
            times::to_ledger(times, self.leadership.clock(), clocks::utc());
        }
    }
}

/// For an [`Outcome`] other than the one that its command gives.
pub fn unexpected_outcome() -> Status {
    Status::internal("the leader answered another kind of command")
}
