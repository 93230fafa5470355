//! The workload's clients: some compete for the GPUs with random requests, and some watch.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use berth_client::is_transient;
use berth_proto::v1;
use fastrand::Rng;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::recorder::Recorder;
use super::requests::{LONG_JOB_NAME, RequestBuilder, cancel, release};
use crate::faults::history::{Op, Outcome};
use crate::faults::locking_jobs::{JobLength, LockingJobs};

/// With this many live allocations, clients end some and make no new ones.
const MAX_LIVE: usize = 14;
const CALLS_PER_LIST: usize = 5;

pub struct RandomClient {
    pub recorder: Arc<Recorder>,
    pub jobs: Arc<LockingJobs>,
    pub rng: Rng,
}

impl RandomClient {
    pub async fn run(mut self, stop: watch::Receiver<bool>) {
        let mut sent = Vec::new();
        while !*stop.borrow() {
            let live = self.recorder.live().await;
            for _ in 0..CALLS_PER_LIST {
                let op = self.choose(&live, &sent);
                // Some calls time out at about the time that the write commits, so their outcome stays unknown.
                let outcome = match self.rng.u8(..8) {
                    0 => self.recorder.try_once(&op, Duration::from_millis(self.rng.u64(..10))).await,
                    _ => self.recorder.call_until_known(&op).await,
                };
                if let Outcome::Done(written) = outcome
                    && let Op::Create(_) = op
                {
                    self.recorder.call_until_known(&Op::Get(written.id)).await;
                    sent.push(op);
                }
                sleep(Duration::from_millis(self.rng.u64(20..120))).await;
            }
        }
    }

    fn choose(&mut self, live: &[v1::Allocation], sent: &[Op]) -> Op {
        // A reservation is never moved earlier, so one that was booked after a job's limit would leave its GPUs idle.
        let soon = SystemTime::now() + Duration::from_secs(5);
        let is_far_off = |booked: &&v1::Allocation| {
            booked.fixed && booked.start.is_some_and(|start| SystemTime::try_from(start).unwrap() > soon)
        };
        let far_off = self.rng.choice(Vec::from_iter(live.iter().filter(is_far_off)));
        let any = self.rng.choice(Vec::from_iter(live.iter().filter(|allocation| allocation.name != LONG_JOB_NAME)));
        // The roll chooses among: a retry, a read, ending an allocation, a dependent job, a capped job, any request.
        match (self.rng.u8(..12), far_off, any) {
            (0, ..) if !sent.is_empty() => self.rng.choice(sent).unwrap().clone(),
            (1, _, Some(allocation)) => Op::Get(allocation.id),
            (2..=4, Some(allocation), _) | (5, _, Some(allocation)) => self.end(allocation),
            (_, far_off, Some(allocation)) if live.len() >= MAX_LIVE => self.end(far_off.unwrap_or(allocation)),
            (6, _, Some(allocation)) if !allocation.fixed => {
                self.job(RequestBuilder::gpus(1).after(allocation.id)).into()
            }
            (7 | 8, ..) => self.job(RequestBuilder::gpus(1).in_capped_account()).into(),
            _ => self.random_request().into(),
        }
    }

    fn end(&mut self, allocation: &v1::Allocation) -> Op {
        let releasable = allocation.kind() == v1::Kind::Reservation;
        if releasable && self.rng.bool() { release(allocation.id) } else { cancel(allocation.id) }
    }

    fn random_request(&mut self) -> RequestBuilder {
        let rng = &mut self.rng;
        let gpus = rng.u32(1..=3);
        let nodes = if rng.u8(..4) == 0 { 2 } else { 1 };
        let request = RequestBuilder::gpus(gpus).spread(nodes, rng.u32(1..=3));
        let (length, delay) = (Duration::from_millis(rng.u64(1000..1500)), Duration::from_millis(rng.u64(200..1500)));
        match rng.u8(..7) {
            0 => request.lasting(length),
            1 => request.lasting(length).not_before_in(delay),
            2 => request.lasting(length).exactly_in(delay),
            _ => self.job(request),
        }
    }

    fn job(&mut self, request: RequestBuilder) -> RequestBuilder {
        request.running(&self.jobs, JobLength::Millis(self.rng.u32(..400)), self.rng.u8(..5))
    }
}

/// Follows every change, and moves to a random controller at least once a second. Returns if it is told that it cannot
/// resume.
pub async fn watch_all_changes(recorder: Arc<Recorder>, mut after: u64, events: watch::Sender<Vec<v1::WatchEvent>>) {
    loop {
        let follow = async {
            let request = v1::WatchRequest { after: Some(after), filter: None };
            let mut stream = recorder.any_controller().watch(request).await?.into_inner();
            let _ = timeout(Duration::from_millis(fastrand::u64(200..1000)), async {
                while let Ok(Some(event)) = stream.message().await {
                    after = event.revision;
                    events.send_modify(|events| events.push(event));
                }
            })
            .await;
            Ok(())
        };
        if let Ok(Err(status)) = timeout(Duration::from_secs(3), follow).await
            && !is_transient(&status)
        {
            return;
        }
        sleep(Duration::from_millis(30)).await;
    }
}
