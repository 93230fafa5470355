//! Makes calls, and keeps each with its outcome.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use berth_client::is_transient;
use berth_proto::refusal;
use berth_proto::v1::{self, allocations_client::AllocationsClient};
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::faults::history::{Call, Op, Outcome};
use crate::harness::WAIT_TIMEOUT;

pub struct Recorder {
    pub controllers: Mutex<Vec<Channel>>,
    pub calls: Mutex<Vec<Call>>,
    /// How many creates, cancels and releases have been acknowledged.
    pub writes: AtomicU64,
    began: Instant,
}

impl Recorder {
    pub fn new(controllers: Vec<Channel>) -> Self {
        Self { controllers: controllers.into(), calls: Mutex::default(), writes: 0.into(), began: Instant::now() }
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn any_controller(&self) -> AllocationsClient<Channel> {
        AllocationsClient::new(fastrand::choice(&*self.controllers.lock().unwrap()).unwrap().clone())
    }

    pub async fn try_once(&self, op: &Op, limit: Duration) -> Outcome {
        let invoked = self.now();
        let outcome = match timeout(limit, send(self.any_controller(), op.clone())).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(status)) if !is_transient(&status) => match refusal::details(&status) {
                (reason, _) if reason.is_empty() => {
                    panic!("{op:?} failed in a way that the API does not list: {status:?}")
                }
                (reason, _) => Outcome::Refused(reason),
            },
            _ => Outcome::Unknown,
        };
        if matches!((op, &outcome), (Op::Create(_) | Op::Cancel(_) | Op::Release(_), Outcome::Done(_))) {
            self.writes.fetch_add(1, Ordering::Relaxed);
        }
        let call = Call { op: op.clone(), invoked, returned: self.now(), outcome: outcome.clone() };
        self.calls.lock().unwrap().push(call);
        outcome
    }

    /// Retries, at any controller and under the same key, until the outcome is known.
    pub async fn call_until_known(&self, op: &Op) -> Outcome {
        let began = Instant::now();
        loop {
            match self.try_once(op, Duration::from_millis(400) + began.elapsed() / 2).await {
                Outcome::Unknown => assert!(began.elapsed() < WAIT_TIMEOUT, "no controller answers {op:?}"),
                known => return known,
            }
            sleep(Duration::from_millis(30)).await;
        }
    }

    pub async fn live(&self) -> Vec<v1::Allocation> {
        match self.call_until_known(&Op::List).await {
            Outcome::Listed(page) if page.next_page_token.is_empty() => page.allocations,
            other => panic!("the backlog should fit one page: {other:?}"),
        }
    }
}

async fn send(mut stub: AllocationsClient<Channel>, op: Op) -> Result<Outcome, Status> {
    let done = |reply: Response<v1::Allocation>| Outcome::Done(Box::new(reply.into_inner()));
    match op {
        Op::Create(request) => stub.create(*request).await.map(done),
        Op::Cancel(request) => stub.cancel(request).await.map(done),
        Op::Release(request) => stub.release(request).await.map(done),
        Op::Get(id) => stub.get(v1::GetRequest { id, ..Default::default() }).await.map(done),
        Op::List => stub.list(v1::ListRequest::default()).await.map(|page| Outcome::Listed(page.into_inner())),
    }
}
