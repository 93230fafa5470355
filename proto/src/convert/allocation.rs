//! An allocation's state, outcome and usage, and the whole `Allocation` message.

use berth_ledger::{
    AllocationRecord, Claim, Claims, EndState, ExceptionCause, Exit, Explanation, Fleet, Kind, Obstacle, Payer,
    Promise, PromiseException, Span, State, Step, Usage, WaitFacts,
};

use super::{InvalidMessage, duration, mirror_enum, required, time, timestamp, to_strings};
use crate::v1::{self, exit, promise_exception};

mirror_enum!(ExceptionCause, promise_exception::Cause, LostHardware, LateHandover, Outage, OperatorOrder);

impl From<State> for v1::State {
    fn from(state: State) -> Self {
        match state {
            State::Queued => Self::Queued,
            State::Booked => Self::Booked,
            State::Running => Self::Running,
            State::Releasing => Self::Releasing,
            State::Ended(EndState::Completed) => Self::Completed,
            State::Ended(EndState::Failed) => Self::Failed,
            State::Ended(EndState::Cancelled) => Self::Cancelled,
            State::Ended(EndState::Timeout) => Self::Timeout,
            State::Ended(EndState::OutOfMemory) => Self::OutOfMemory,
            State::Ended(EndState::NodeFail) => Self::NodeFail,
        }
    }
}

impl v1::State {
    /// How it ended, if it has.
    pub fn end_state(self) -> Option<EndState> {
        match self {
            Self::Unspecified | Self::Queued | Self::Booked | Self::Running | Self::Releasing => None,
            Self::Completed => Some(EndState::Completed),
            Self::Failed => Some(EndState::Failed),
            Self::Cancelled => Some(EndState::Cancelled),
            Self::Timeout => Some(EndState::Timeout),
            Self::OutOfMemory => Some(EndState::OutOfMemory),
            Self::NodeFail => Some(EndState::NodeFail),
        }
    }
}

impl From<Exit> for v1::Exit {
    fn from(ours: Exit) -> Self {
        let status = match ours {
            Exit::Code(code) => exit::Status::Code(code.into()),
            Exit::Signal(signal) => exit::Status::Signal(signal.into()),
        };
        Self { status: Some(status) }
    }
}

impl v1::Exit {
    pub fn decode(self) -> Option<Exit> {
        let byte = |number| u8::try_from(number).unwrap_or(u8::MAX);
        Some(match self.status? {
            exit::Status::Code(code) => Exit::Code(byte(code)),
            exit::Status::Signal(signal) => Exit::Signal(byte(signal)),
        })
    }
}

impl From<Usage> for v1::Usage {
    fn from(Usage { peak_memory_mib, cpu_time, gpu_busy, gpu_watched }: Usage) -> Self {
        let [cpu_ms, gpu_busy_ms, gpu_watched_ms] = [cpu_time, gpu_busy, gpu_watched].map(Span::millis);
        Self { peak_memory_mib, cpu_ms, gpu_busy_ms, gpu_watched_ms }
    }
}

impl From<v1::Usage> for Usage {
    fn from(v1::Usage { peak_memory_mib, cpu_ms, gpu_busy_ms, gpu_watched_ms }: v1::Usage) -> Self {
        let [cpu_time, gpu_busy, gpu_watched] = [cpu_ms, gpu_busy_ms, gpu_watched_ms].map(Span::from_millis);
        Self { peak_memory_mib, cpu_time, gpu_busy, gpu_watched }
    }
}

impl v1::Usage {
    pub fn mean_gpu_percent(&self) -> Option<f64> {
        (self.gpu_watched_ms > 0)
            .then(|| (self.gpu_busy_ms as f64 / self.gpu_watched_ms as f64 * 1000.0).round() / 10.0)
    }
}

impl From<&PromiseException> for v1::PromiseException {
    fn from(ours: &PromiseException) -> Self {
        let cause = promise_exception::Cause::from(ours.cause).into();
        Self { at: Some(timestamp(ours.at)), cause, promised: Some(timestamp(ours.promised)) }
    }
}

impl TryFrom<v1::PromiseException> for PromiseException {
    type Error = InvalidMessage;

    fn try_from(wire: v1::PromiseException) -> Result<Self, InvalidMessage> {
        Ok(Self {
            at: time("at", required("at", wire.at)?)?,
            cause: required("cause", promise_exception::Cause::decode("cause", wire.cause)?)?,
            promised: time("promised", required("promised", wire.promised)?)?,
        })
    }
}

impl From<Obstacle> for v1::Obstacle {
    fn from(ours: Obstacle) -> Self {
        match ours {
            Obstacle::Dependency => Self::Dependency,
            Obstacle::Throttle => Self::Throttle,
            Obstacle::Hardware => Self::Hardware,
            Obstacle::Held => Self::Held,
            Obstacle::Resources => Self::Resources,
            Obstacle::BeginTime => Self::BeginTime,
            Obstacle::Reservation => Self::Reservation,
            Obstacle::UserCap => Self::UserCap,
            Obstacle::AccountCap => Self::AccountCap,
            Obstacle::Bound => Self::Bound,
            Obstacle::Access => Self::Access,
            Obstacle::Gap => Self::Gap,
            Obstacle::Deadline => Self::Deadline,
            Obstacle::Queue => Self::Queue,
            Obstacle::Nodes => Self::Nodes,
            Obstacle::Tasks => Self::Tasks,
        }
    }
}

impl From<WaitFacts> for v1::WaitFacts {
    fn from(WaitFacts { payer, rule, nodes, partitions }: WaitFacts) -> Self {
        let (user, account) = match payer {
            Some(Payer::User(name)) => (name.to_string(), String::new()),
            Some(Payer::Account(name)) => (String::new(), name.to_string()),
            None => Default::default(),
        };
        let (rule, limit) = rule.map(|(key, value)| (key.to_owned(), Some(value))).unwrap_or_default();
        Self { user, account, rule, limit, nodes: to_strings(&nodes), partitions: to_strings(&partitions) }
    }
}

impl v1::Kind {
    pub fn of(allocation: &AllocationRecord) -> Self {
        match allocation.submission.kind {
            _ if allocation.progress.is_some() => Self::Array,
            Kind::StreamedJob | Kind::BatchJob(_) => Self::Job,
            Kind::Reservation => Self::Reservation,
            Kind::Maintenance => Self::Maintenance,
        }
    }
}

impl v1::Allocation {
    /// An allocation as the API shows it.
    pub fn describe(allocation: &AllocationRecord, fleet: &Fleet, explanation: Explanation) -> Self {
        let Explanation { reason, blocked_by, obstacle, facts } = explanation;
        let obstacle = obstacle.map(v1::Obstacle::from);
        let word = |obstacle: v1::Obstacle| obstacle.as_str_name().trim_start_matches("OBSTACLE_").to_lowercase();
        let live_run = allocation.run().filter(|_| allocation.is_live());
        let released = live_run.into_iter().flat_map(|run| run.placement.shares.iter().zip(run.released.iter()));
        let submission = &allocation.submission;
        let window = allocation.visible_window();
        let shares = allocation.placement().map_or(&[][..], |placement| &placement.shares);
        let claims = |list: fn(&Claims) -> &[Claim]| {
            allocation.placement().into_iter().flat_map(|placement| list(&placement.claims)).map(Into::into).collect()
        };
        let step = |step: &Step| v1::Step { slurm_number: submission.slurm_step_number(step.number), ..step.into() };
        let exit = allocation.run().and_then(|run| run.exit);
        let mut request = v1::Request::from(&*submission.request);
        request.resources.iter_mut().for_each(v1::Resources::name_nodes_if_few);
        Self {
            tasks: Vec::new(),
            id: allocation.id.0,
            kind: v1::Kind::of(allocation).into(),
            moves: allocation.moves.iter().map(Into::into).collect(),
            progress: allocation.progress.as_deref().map(Into::into),
            alternatives: Vec::new(),
            state: v1::State::from(allocation.state()).into(),
            user: submission.user.to_string(),
            name: submission.name.to_string(),
            partition: allocation.partition(fleet).map(ToString::to_string).unwrap_or_default(),
            time_limit: Some(duration(submission.request.limit)),
            submitted: Some(timestamp(allocation.submitted)),
            start_by: allocation.promise.map(Promise::start_by).map(timestamp),
            start: window.map(|window| timestamp(window.start)),
            end: window.map(|window| timestamp(window.end)),
            reason,
            blocked_by: blocked_by.into_iter().map(|id| id.0).collect(),
            attempt: allocation.attempt,
            exit_code: exit.map(|exit| exit.status().into()),
            signal: exit.and_then(|exit| if let Exit::Signal(signal) = exit { Some(signal.into()) } else { None }),
            nodes: shares.iter().map(Into::into).collect(),
            request: Some(request),
            key: submission.key.to_string(),
            log_files: match &submission.kind {
                Kind::BatchJob(paths) => Some((&paths.expand(allocation)).into()),
                Kind::Reservation | Kind::StreamedJob | Kind::Maintenance => None,
            },
            exceptions: allocation.exceptions.iter().map(Into::into).collect(),
            version: allocation.version,
            fixed: submission.is_fixed(),
            held: allocation.held.is_some(),
            held_by_operator: allocation.held.as_ref().is_some_and(|held| held.by_operator),
            obstacle: obstacle.unwrap_or_default().into(),
            wait_reason: obstacle.map(word).unwrap_or_default(),
            wait_facts: (facts != WaitFacts::default()).then(|| facts.into()),
            released: released.filter_map(|(share, at)| Some((share.node.to_string(), timestamp(at?)))).collect(),
            usage: allocation.run().map(|run| run.usage).filter(|usage| *usage != Usage::default()).map(Into::into),
            directory: match &submission.kind {
                Kind::BatchJob(paths) => paths.directory.clone(),
                Kind::Reservation | Kind::StreamedJob | Kind::Maintenance => String::new(),
            },
            steps: allocation.run().iter().flat_map(|run| &run.steps).map(|it| step(it)).collect(),
            ended: allocation.ended_at().map(timestamp),
            pools: claims(|claims| &claims.pools),
            groups: claims(|claims| &claims.groups),
        }
    }
}
