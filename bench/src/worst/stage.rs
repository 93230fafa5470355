//! The cluster on which one case runs, and the words in which cases are written.

use std::time::Duration;

use berth_harness::{Cli, Cluster, current_user};
use berth_proto::v1;
use serde_json::Value;

use super::bystander::{self, Bystander};
use super::cost::{Cost, Meter, await_idle};
use super::jobs::{self, Mix};
use crate::figures::note_miss;
use crate::fleet::StandInFleet;
use crate::load::block_on;
use crate::requests::{self, Stub, create_all};

/// An ordinary event costs too little to be measured alone.
const REPEATS: usize = 30;
/// Few enough that no batch of the cases' jobs passes the limit on a request's size.
const BATCH: usize = 500;

/// What a step may cost at ten times the size.
#[derive(Clone, Copy)]
pub enum Growth {
    InProportion,
    None,
}

pub struct Step {
    pub name: String,
    pub growth: Growth,
    pub cost: Cost,
    /// The bystander's. `None` if there was no cluster for it to ask.
    pub slowest_answer: Option<Duration>,
}

pub struct Stage {
    /// The size at which the case runs.
    pub n: usize,
    mix: Mix,
    /// Its agents are dropped before their controllers.
    pub fleet: Option<StandInFleet>,
    pub cluster: Cluster,
    /// The user who asks for so much. A real agent runs jobs only for a Unix user, so it is this one.
    user: Cli,
    steps: Vec<Step>,
}

impl Stage {
    pub fn new(n: usize, mix: Mix) -> Self {
        let cluster = Cluster::start(3, "");
        cluster.cli_as("user", bystander::USER);
        Self { n, mix, fleet: None, user: cluster.cli_as("user", &current_user()), cluster, steps: Vec::new() }
    }

    pub fn into_steps(self) -> Vec<Step> {
        self.steps
    }

    /// Adds nodes of 8 GPUs and 64 cores, named from `n00001` up.
    pub fn nodes(&mut self, count: usize) {
        self.fleet = Some(StandInFleet::join(&self.cluster, count));
    }

    /// Runs `berth` as the user. It must succeed.
    pub fn user(&self, line: &str) -> String {
        self.user.ok(&patiently(line))
    }

    pub fn operator(&self, line: &str) -> String {
        self.cluster.cli.ok(&patiently(line))
    }

    /// Runs a command of the user's that must fail, with `cause` in its message.
    pub fn fails(&self, line: &str, cause: &str) {
        let output = self.user.run(&patiently(line));
        assert!(output.status == Some(1) && output.stderr.contains(cause), "berth {line}: {output:?}");
    }

    /// Runs a command of the user's that makes an allocation, and returns its id.
    pub fn id(&self, line: &str) -> u64 {
        self.user.id(&patiently(line))
    }

    pub fn show(&self, id: u64) -> Value {
        self.user.json(&patiently(&format!("show {id}")))
    }

    pub fn policy(&self, file: &str) {
        self.cluster.write("policy.toml", file);
        self.operator("policy apply policy.toml");
    }

    /// A new connection of the user's to the leader.
    pub fn connect(&self) -> Stub {
        requests::connect(&self.cluster, self.cluster.leader(), &self.cluster.credentials("user", &current_user()))
    }

    /// Submits like or unlike batch jobs as the user, and returns their ids.
    pub fn submit(&self, count: usize, flags: &str) -> Vec<u64> {
        self.submit_with(&mut self.connect(), count, flags, |_, _| {})
    }

    /// Like [`Self::submit`], but `edit` may change each job, given its number.
    pub fn submit_with(
        &self,
        stub: &mut Stub,
        count: usize,
        flags: &str,
        mut edit: impl FnMut(usize, &mut v1::CreateRequest),
    ) -> Vec<u64> {
        let (original, mut ids) = (jobs::from_flags(flags), Vec::new());
        while ids.len() < count {
            let job = |number| {
                let mut job = jobs::copy(&original, number, self.mix);
                edit(number, &mut job);
                job
            };
            let batch = (ids.len()..count).take(BATCH).map(job).collect();
            ids.extend(block_on(create_all(stub, batch)).iter().map(|made| made.id));
        }
        ids
    }

    /// Measures a step that may cost in proportion to the size. What it returns, such as open streams, counts too.
    pub fn grows<T>(&mut self, name: &str, step: impl FnOnce(&mut Self) -> T) -> T {
        self.measure(name.into(), Growth::InProportion, true, step)
    }

    /// Measures an ordinary event, which must cost the same at any size. It is repeated, and told how often it has been.
    pub fn stays(&mut self, name: &str, mut step: impl FnMut(&Self, usize)) {
        self.measure(format!("{name}, {REPEATS} times"), Growth::None, true, |stage| {
            (0..REPEATS).for_each(|done| step(stage, done));
        });
    }

    /// Like [`Self::grows`], for a step before which there is no cluster that another user could ask.
    pub fn grows_alone(&mut self, name: &str, step: impl FnOnce(&mut Self)) {
        self.measure(name.into(), Growth::InProportion, false, step);
    }

    fn measure<T>(&mut self, name: String, growth: Growth, is_watched: bool, step: impl FnOnce(&mut Self) -> T) -> T {
        await_idle(&self.cluster.controllers);
        let bystander = is_watched.then(|| Bystander::start(&self.cluster));
        let meter = Meter::start(&self.cluster.controllers);
        let result = step(self);
        if !await_idle(&self.cluster.controllers) {
            note_miss(format!("the controllers stay busy after {name:?}, at the size {}", self.n));
        }
        let (cost, slowest_answer) = (meter.stop(&self.cluster.controllers), bystander.map(Bystander::stop));
        self.steps.push(Step { name, growth, cost, slowest_answer });
        result
    }
}

fn patiently(line: &str) -> String {
    format!("--timeout 120 {line}")
}
