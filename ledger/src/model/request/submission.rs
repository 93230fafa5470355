//! A request together with who made it, and what kind of allocation it is for.

use std::sync::Arc;

use super::log_paths::LogPaths;
use super::spec::{Request, Start};
use crate::base::{JobName, RequestKey, Span, UserName};
use crate::model::policy::{Payer, Policy};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A window with no command.
    Reservation,
    /// A command that runs once for each task. Its output is kept on the nodes for a client to read.
    StreamedJob,
    /// A job that writes its output to files. It is a script that runs once on the first node, or the tasks that a
    /// nested request names.
    BatchJob(Arc<LogPaths>),
    /// An operator's window, in which nothing runs.
    Maintenance,
}

impl Kind {
    pub fn is_job(&self) -> bool {
        !matches!(self, Self::Reservation | Self::Maintenance)
    }

    /// The window's length and its handover margin. A job's margin is added to its limit, and a reservation's is part
    /// of its limit.
    pub fn window_length_and_margin(&self, limit: Span, policy: &Policy) -> (Span, Span) {
        match self {
            Self::Reservation => (limit, policy.handover.min(Span::from_millis(limit.millis() / 10))),
            Self::Maintenance => (limit, Span::ZERO),
            Self::StreamedJob | Self::BatchJob(_) => (limit + policy.handover, policy.handover),
        }
    }
}

/// What was asked, and by whom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Submission {
    pub kind: Kind,
    pub user: UserName,
    pub name: JobName,
    pub key: RequestKey,
    pub request: Arc<Request>,
    /// An operator submitted it, so the bound on reserved time does not apply.
    pub by_operator: bool,
    /// The size of its script, arguments and environment, which are stored apart.
    pub work_bytes: u32,
}

impl Submission {
    /// Whether its window never moves. People plan around reservations and exact starts.
    pub fn is_fixed(&self) -> bool {
        !self.kind.is_job() || matches!(self.request.start, Start::At(_))
    }

    pub fn runs_script(&self) -> bool {
        let names_tasks = self.request.resources.nested.as_ref().is_some_and(|nested| !nested.tasks.is_empty());
        matches!(self.kind, Kind::BatchJob(_)) && !names_tasks
    }

    /// Slurm counts steps from 0, and a script is not one of them.
    pub fn slurm_step_number(&self, step: u32) -> u32 {
        step.saturating_sub((self.runs_script() || !self.kind.is_job()).into())
    }

    /// Who is charged for it: its user, and then its account. Nobody is charged for maintenance.
    pub fn payers(&self) -> impl Iterator<Item = Payer> + use<> {
        let payers = [Some(Payer::User(self.user.clone())), self.request.options.account.clone().map(Payer::Account)];
        let counts = self.kind != Kind::Maintenance;
        payers.into_iter().flatten().filter(move |_| counts)
    }
}
