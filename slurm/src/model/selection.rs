//! Selects the jobs that a command is about, with one row wherever Slurm would have one.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use berth_cli_common::connection::calls;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::text::or_empty;
use berth_client::Client;
use berth_formats::hostlist;
use berth_formats::slurm::{CommandLine, JobRef, parse_state};
use berth_ledger::{IndexSet, Label, NodeName, Time, UserName};
use berth_proto::{convert, v1};
use nix::unistd::User;

use super::all_partition;
use super::job::SlurmJob;
use super::step::SlurmStep;
use crate::output::notation::{self, Units};

/// For how long `squeue` and `scontrol` list a job that has ended.
pub const MIN_JOB_AGE_S: i64 = 300;

/// Conditions on jobs. An empty list matches anything.
#[derive(Clone, Default)]
pub struct JobSelection {
    pub jobs: Vec<JobRef>,
    pub users: Vec<String>,
    pub states: Vec<&'static str>,
    pub names: Vec<String>,
    pub accounts: Vec<String>,
    pub partitions: Vec<String>,
    pub reservations: Vec<String>,
    pub nodes: BTreeSet<String>,
    /// Also selects the jobs that ended at or after this Unix time.
    pub ended_since: Option<i64>,
    /// Gives each of an array's booked tasks its own row, and does not merge it into the array's.
    pub lists_tasks_separately: bool,
    /// Slurm does not count a reservation as a job, so unless this is set, one is selected only by its id.
    pub includes_reservations: bool,
    pub units: Units,
}

impl JobSelection {
    /// Takes the flags that `squeue`, `sacct` and `scancel` share, under any of their names.
    pub async fn read(options: &mut CommandLine, session: &Session, jobs: &str) -> Result<Self> {
        let mut list = |names: &[&str]| Vec::from_iter(names.iter().flat_map(|name| options.take_list(name)));
        let states = list(&["state", "states"]);
        let users = list(&["user"]);
        let is_any_state = states.iter().any(|state| state.eq_ignore_ascii_case("all"));
        let states = states.iter().filter(|_| !is_any_state).map(|state| parse_state(state).map_err(Failure::usage));
        let mut selection = Self {
            jobs: JobRef::parse_list(jobs).map_err(Failure::usage)?,
            users: users.into_iter().map(user_name).collect(),
            states: states.collect::<Result<_>>()?,
            names: list(&["name"]),
            accounts: list(&["account", "accounts"]),
            partitions: list(&["partition"]),
            reservations: list(&["reservation"]),
            nodes: convert::to_strings(hostlist::expand(&options.take_joined("nodelist")).malformed("--nodelist")?)
                .into_iter()
                .collect(),
            units: if options.take_switch("noconvert") { Units::MEBIBYTES } else { Units::Exact },
            ..Self::default()
        };
        if options.take_switch("me") {
            selection.users.push(session.identity.name.clone());
        }
        if all_partition::names_all_partition(&session.client, selection.partitions.iter().map(String::as_str)).await? {
            selection.partitions.clear();
        }
        Ok(selection)
    }

    pub fn of(jobs: Vec<JobRef>) -> Self {
        Self { jobs, ..Self::default() }
    }

    /// Whether the selection could match some of an array's tasks and not others.
    pub fn has_conditions(&self) -> bool {
        let lists = [&self.names, &self.accounts, &self.partitions, &self.reservations];
        !self.states.is_empty() || !self.nodes.is_empty() || lists.iter().any(|list| !list.is_empty())
    }

    /// Fetches the rows that match, in order of id.
    pub async fn fetch(&self, client: &Client) -> Result<Vec<SlurmJob>> {
        let rows = self.rows(self.records(client).await?);
        Ok(rows.into_iter().filter_map(|job| self.keep_named_tasks(job)).filter(|job| self.matches(job)).collect())
    }

    pub fn matches_step(&self, step: &SlurmStep) -> bool {
        let mut named = self.references_to(&step.job).map(|named| named.step).peekable();
        named.peek().is_none() || named.any(|named| named.is_none_or(|named| named == step.slurm_id))
    }

    pub fn references_to(&self, job: &SlurmJob) -> impl Iterator<Item = &JobRef> {
        let own = job.raw_id();
        let array = job.array_id();
        let indices = job.indices();
        self.jobs.iter().filter(move |named| match (&named.tasks, &indices) {
            (None, _) => named.id == own || named.id == array,
            (Some(named_tasks), Some(tasks)) => named.id == array && tasks.intersection(named_tasks).next().is_some(),
            (Some(_), None) => false,
        })
    }

    /// As many of the conditions as the API can take, so that the controller reads little. `matches` checks them all.
    fn filter(&self) -> v1::Filter {
        let users = calls::filter_list::<UserName>(&self.users);
        if !self.jobs.is_empty() {
            // A named array must be listed for its tasks' sake, whether it meets the other conditions or not.
            return v1::Filter { ids: self.jobs.iter().map(|named| named.id).collect(), users, ..Default::default() };
        }
        let states: Option<Vec<_>> = self.states.iter().map(|state| api_states(state)).collect();
        v1::Filter {
            users,
            names: calls::filter_list::<String>(&self.names),
            accounts: calls::filter_list::<Label>(&self.accounts),
            nodes: calls::filter_list::<NodeName>(&self.nodes),
            within: if let [one] = &*self.reservations { one.parse().unwrap_or(0) } else { 0 },
            states: states.into_iter().flatten().flatten().map(|&state| state.into()).collect(),
            ..Default::default()
        }
    }

    async fn records(&self, client: &Client) -> Result<BTreeMap<u64, v1::Allocation>> {
        let live_since =
            self.ended_since.map(|since| convert::timestamp(Time::from_millis(since.saturating_mul(1000))));
        let list = async |filter: v1::Filter| {
            let filter = Some(v1::Filter { live_since, ..filter });
            let include_ended = live_since.is_some();
            calls::list(client, v1::ListRequest { filter, include_ended, ..Default::default() }).await
        };
        let mut records = list(self.filter()).await?.allocations;
        let arrays = records.iter().filter(|record| record.kind() == v1::Kind::Array && !self.jobs.is_empty());
        for array in Vec::from_iter(arrays.map(|array| array.id)) {
            records.extend(list(v1::Filter { array, ..Default::default() }).await?.allocations);
        }
        records.retain(|record| match record.kind() {
            v1::Kind::Maintenance => false,
            v1::Kind::Reservation => self.includes_reservations || !self.jobs.is_empty(),
            _ => true,
        });
        Ok(records.into_iter().map(|record| (record.id, record)).collect())
    }

    /// Turns records into rows. An array's row stands for its tasks that have not started, and is dropped if there are
    /// none.
    fn rows(&self, records: BTreeMap<u64, v1::Allocation>) -> Vec<SlurmJob> {
        let now = notation::now();
        let mut rows = BTreeMap::<u64, SlurmJob>::new();
        for (id, record) in records {
            let job = SlurmJob { tasks: unstarted_tasks(&record), record: Rc::new(record), units: self.units, now };
            let array = job.options().task.and_then(|task| rows.get_mut(&task.array).map(|row| (task.index, row)));
            if let Some((index, SlurmJob { record, tasks: Some(tasks), .. })) = array {
                // The array may have been read before this task left it.
                tasks.remove(index);
                let looks_like_its_array =
                    job.is_pending() && job.record.attempt == 0 && job.record.held == record.held;
                if looks_like_its_array && !self.lists_tasks_separately {
                    tasks.insert(index);
                    // The row takes its times and nodes from the first task that has left the array.
                    if record.kind() == v1::Kind::Array {
                        *record = Rc::new(v1::Allocation {
                            id: record.id,
                            request: record.request.clone(),
                            ..(*job.record).clone()
                        });
                    }
                    continue;
                }
            }
            rows.insert(id, job);
        }
        rows.into_values().filter(|job| job.tasks.as_ref().is_none_or(|tasks| !tasks.is_empty())).collect()
    }

    /// Reduces an array's row to the tasks that were named.
    fn keep_named_tasks(&self, job: SlurmJob) -> Option<SlurmJob> {
        // This is `None` if any reference names the whole job.
        let named: Option<Vec<_>> = self.references_to(&job).map(|named| named.tasks.as_ref()).collect();
        let Some(named) = named.filter(|_| !self.jobs.is_empty()) else { return Some(job) };
        let named = IndexSet::from_runs(named.iter().flat_map(|tasks| tasks.runs()));
        if named.is_empty() {
            return None;
        }
        let shared = |tasks: &IndexSet| IndexSet::from_runs(tasks.intersection(&named).map(|index| (index, index)));
        Some(SlurmJob { tasks: job.tasks.as_ref().map(shared), ..job })
    }

    fn matches(&self, job: &SlurmJob) -> bool {
        let among = |list: &[String], value: &str| list.is_empty() || list.iter().any(|item| item == value);
        let is_over = job.record.ended.is_some() || job.state() == "CANCELLED";
        (!is_over || self.ended_since.is_some())
            && (self.states.is_empty() || self.states.contains(&job.state()))
            && among(&self.users, &job.record.user)
            && among(&self.names, &job.record.name)
            && among(&self.accounts, &job.options().account)
            && among(&self.reservations, &or_empty(job.options().within))
            && job.partition().split(',').any(|partition| among(&self.partitions, partition))
            && (self.nodes.is_empty() || job.has_started() && job.node_names().any(|node| self.nodes.contains(node)))
    }
}

/// The states that a job can be in while Slurm shows it in `state`. `None` if that may be any, as for a cancelled array.
fn api_states(state: &str) -> Option<&'static [v1::State]> {
    Some(match state {
        "PENDING" => &[v1::State::Queued, v1::State::Booked],
        "RUNNING" => &[v1::State::Running],
        "COMPLETING" => &[v1::State::Releasing],
        "COMPLETED" => &[v1::State::Completed],
        "FAILED" | "DEADLINE" => &[v1::State::Failed],
        "TIMEOUT" => &[v1::State::Timeout],
        "OUT_OF_MEMORY" => &[v1::State::OutOfMemory],
        "NODE_FAIL" => &[v1::State::NodeFail],
        _ => return None,
    })
}

/// The tasks that are waiting in an array, or that were when it was stopped. It is `None` for any other allocation.
fn unstarted_tasks(array: &v1::Allocation) -> Option<IndexSet> {
    let v1::ArrayProgress { waiting, succeeded, failed } = array.progress.clone()?;
    if let Some(waiting) = Some(convert::indices(waiting)).filter(|waiting| !waiting.is_empty()) {
        return Some(waiting);
    }
    let all = convert::indices(array.request.as_ref()?.terms.as_ref()?.array.as_ref()?.indices.clone());
    let ended = [succeeded, failed].map(convert::indices);
    let left = all.iter().filter(|&index| array.ended.is_some() && !ended.iter().any(|tasks| tasks.contains(index)));
    Some(IndexSet::from_runs(left.map(|index| (index, index))))
}

/// Like Slurm, this accepts a uid in place of a name.
fn user_name(given: String) -> String {
    let by_number = given.parse::<u32>().ok().and_then(|uid| User::from_uid(uid.into()).ok().flatten());
    by_number.map_or(given, |user| user.name)
}
