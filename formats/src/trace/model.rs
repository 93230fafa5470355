//! A trace once it has been read, and the request that each of its jobs stands for.

use std::collections::BTreeMap;

use berth_ledger::{Gpus, NodeRange, RequestSpec, Resources, Span, TimeLimit, UserName};
use uuid::Uuid;

const MIN_LIMIT: Span = Span::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// In order of submission, the first at zero.
    pub jobs: Vec<TracedJob>,
    /// The number of rows that have no run time or no size, such as those of jobs that were cancelled while they
    /// waited.
    pub skipped: usize,
    pub ignored_columns: Vec<String>,
    /// What the trace calls each user whose name is a stand-in.
    labels: BTreeMap<UserName, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TracedJob {
    pub line: u64,
    pub submit: Span,
    /// This is a stand-in if what was written is not a valid user name. [`Trace::label`] gives the original.
    pub user: UserName,
    pub nodes: Option<u32>,
    /// This and `cpus` are for the whole job.
    pub gpus: Option<u32>,
    pub cpus: Option<u32>,
    pub requested: Option<Span>,
    pub actual: Span,
}

impl TracedJob {
    /// Where nodes are handed out whole, a count of nodes is enough, so the CPUs are left out of the request.
    pub fn request_spec(&self, whole_nodes: bool) -> RequestSpec {
        let at_least_one_per_node = |count: u32| count.max(self.nodes.unwrap_or(1));
        let tasks = self.cpus.filter(|_| !whole_nodes || self.nodes.is_none()).map(at_least_one_per_node);
        let resources = Resources {
            nodes: self.nodes.map(|count| NodeRange { min: count, max: count }),
            tasks,
            cpus_per_task: tasks.map(|_| 1),
            gpus: self.gpus.map(|count| Gpus { total: Some(at_least_one_per_node(count)), ..Gpus::default() }),
            ..Resources::default()
        };
        let limit = self.requested.unwrap_or(self.actual.max(MIN_LIMIT));
        RequestSpec { resources, limit: TimeLimit::Exactly(limit), ..RequestSpec::default() }
    }
}

impl Trace {
    /// What the trace calls this user, such as `Zoë Martin`.
    pub fn label<'a>(&'a self, user: &'a UserName) -> &'a str {
        self.labels.get(user).map_or(user.as_str(), String::as_str)
    }

    /// A valid name is kept, so that the policy's rules for that user apply. Any other gets a stand-in.
    pub(super) fn user(&mut self, label: &str) -> UserName {
        let name = if label.is_empty() { "unknown" } else { label };
        name.parse().unwrap_or_else(|_| {
            let stand_in = Uuid::new_v5(&Uuid::nil(), label.as_bytes()).to_string();
            let stand_in: UserName = stand_in.parse().expect("a UUID is a valid name");
            self.labels.entry(stand_in.clone()).or_insert_with(|| label.to_owned());
            stand_in
        })
    }
}
