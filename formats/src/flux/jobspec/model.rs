//! A jobspec once it has been read.

use std::collections::BTreeMap;

use berth_ledger::{JobName, Label, NestedRequest, TimeLimit};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Jobspec {
    pub nested: NestedRequest,
    /// One for each of the request's tasks.
    pub commands: Vec<Vec<String>>,
    pub limit: TimeLimit,
    pub directory: Option<String>,
    /// A value of `None` unsets the variable.
    pub environment: BTreeMap<String, Option<String>>,
    pub queue: Option<Label>,
    pub name: Option<JobName>,
    /// This and `stderr` have Slurm's `%` patterns.
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub warnings: Vec<String>,
    /// Why its tasks cannot be run as it says. It can still be planned, and its resources reserved.
    pub cannot_run_because: Vec<String>,
}
