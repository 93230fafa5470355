//! The requests that the tests send. Each has a key of its own.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use berth_proto::v1::{self, request::Limit, request::Start};

use crate::faults::history::{CAPPED_ACCOUNT, Op};
use crate::faults::locking_jobs::{JobLength, LockingJobs};

/// The name of jobs that the competing clients leave alone.
pub const LONG_JOB_NAME: &str = "long";

fn new_key() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    format!("k{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Builds a request. It asks for a reservation, unless `running` gives it work.
#[derive(Clone)]
pub struct RequestBuilder(pub v1::CreateRequest);

impl RequestBuilder {
    /// Asks for `count` GPUs and one core on one node, for an hour.
    pub fn gpus(count: u32) -> Self {
        let gpus = Some(v1::GpuRequest { per_node: Some(count), ..Default::default() });
        let resources = Some(v1::Resources { gpus, cpus_per_task: Some(1), ..Default::default() });
        let request = Some(v1::Request { resources, ..Default::default() });
        Self(v1::CreateRequest { key: new_key(), request, ..Default::default() })
    }

    fn request(&mut self) -> &mut v1::Request {
        self.0.request.get_or_insert_default()
    }

    fn resources(&mut self) -> &mut v1::Resources {
        self.request().resources.get_or_insert_default()
    }

    pub fn on(mut self, node: &str) -> Self {
        self.resources().named_nodes = vec![node.into()];
        self
    }

    pub fn spread(mut self, nodes: u32, cores_on_each: u32) -> Self {
        (self.resources().min_nodes, self.resources().cpus_per_task) = (Some(nodes), Some(cores_on_each));
        self
    }

    pub fn lasting(mut self, limit: Duration) -> Self {
        self.request().limit = Some(Limit::TimeLimit(limit.try_into().unwrap()));
        self
    }

    pub fn not_before_in(mut self, delay: Duration) -> Self {
        self.request().start = Some(Start::NotBefore((SystemTime::now() + delay).into()));
        self
    }

    pub fn exactly_in(mut self, delay: Duration) -> Self {
        self.request().start = Some(Start::At((SystemTime::now() + delay).into()));
        self
    }

    pub fn in_capped_account(mut self) -> Self {
        self.request().terms.get_or_insert_default().account = CAPPED_ACCOUNT.into();
        self
    }

    pub fn after(mut self, id: u64) -> Self {
        let dependency = v1::Dependency { kind: v1::dependency::Kind::AfterAny.into(), id, ..Default::default() };
        self.request().terms.get_or_insert_default().dependencies.push(dependency);
        self
    }

    pub fn running(mut self, jobs: &LockingJobs, length: JobLength, status: u8) -> Self {
        self.0.work = Some(jobs.work(&self.0.key, length, status));
        if let JobLength::Millis(_) = length {
            return self.lasting(Duration::from_secs(120));
        }
        self.0.name = LONG_JOB_NAME.into();
        self.lasting(Duration::from_hours(12))
    }
}

impl From<RequestBuilder> for Op {
    fn from(request: RequestBuilder) -> Self {
        Self::Create(Box::new(request.0))
    }
}

pub fn cancel(id: u64) -> Op {
    Op::Cancel(v1::CancelRequest { key: new_key(), id, step: 0, array_index: None })
}

pub fn release(id: u64) -> Op {
    Op::Release(v1::ReleaseRequest { key: new_key(), id })
}
