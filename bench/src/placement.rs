//! One placement on a large and busy fleet. It times the leader's whole decision, without the network or the disk.

use std::time::Duration;

use berth_ledger::{
    AllocationId, Gpus, Kind, Ledger, NodeRange, Phase, RequestSpec, Resources, Span, Start, Time, TimeLimit, UserName,
};
use berth_planner::{ClockSample, Inventory, LivenessTimeouts, Scheduler, SubmissionDraft, WriteContext};
use fastrand::Rng;

use crate::figures::{Samples, Target, report, report_against};
use crate::load::{new_key, timed};
use crate::requests::BOOK_EVERYTHING;
use crate::{fleet, process};

const NOW: Time = Time::from_millis(1_800_000_000_000);
const HOUR_S: u64 = 3600;

struct BusyCluster {
    scheduler: Scheduler,
    users: Vec<UserName>,
    random: Rng,
}

impl BusyCluster {
    /// Running work holds 90% of the GPUs for up to a day more, and `bookings` requests are booked after it.
    fn new(nodes: usize, bookings: usize) -> Self {
        let scheduler =
            Scheduler::take_over(Ledger::default(), ClockSample::exact(NOW), LivenessTimeouts::default(), 0);
        let users = (0..200).map(|number| format!("user{number}").parse().unwrap()).collect();
        let mut cluster = Self { scheduler, users, random: Rng::with_seed(1) };
        let (file, write) =
            (berth_formats::fleet::parse(&(fleet::file(nodes) + BOOK_EVERYTHING)).unwrap(), cluster.write_context());
        cluster.scheduler.set_policy(&write, file.policy.clone().unwrap()).unwrap();
        file.nodes().for_each(|spec| cluster.scheduler.connect(Inventory::of(spec), Vec::new()).unwrap());
        let mut in_use = 0;
        while in_use < nodes * 8 * 9 / 10 {
            let (gpus, limit) = (cluster.random_gpu_count(), cluster.random_hours(1, 24));
            cluster.place(1, gpus, limit, Start::Earliest, true);
            in_use += gpus as usize;
        }
        for _ in 0..bookings {
            cluster.book_ahead();
        }
        cluster
    }

    fn write_context(&mut self) -> WriteContext {
        let user = self.users[self.random.usize(..self.users.len())].clone();
        WriteContext { user, is_operator: true, key: new_key().parse().unwrap(), digest: 0 }
    }

    fn random_gpu_count(&mut self) -> u32 {
        1 << self.random.u32(0..4)
    }

    fn random_hours(&mut self, min: u64, max: u64) -> Span {
        Span::from_secs(self.random.u64(min * HOUR_S..max * HOUR_S))
    }

    fn place(
        &mut self,
        nodes: u32,
        gpus: u32,
        limit: Span,
        start: Start,
        starts_now: bool,
    ) -> (AllocationId, Duration) {
        let gpus = Some(Gpus { per_node: Some(gpus), ..Default::default() });
        let resources = Resources { nodes: Some(NodeRange { min: nodes, max: nodes }), gpus, ..Default::default() };
        let spec = RequestSpec { resources, limit: TimeLimit::Exactly(limit), start, ..Default::default() };
        let (draft, write) =
            (SubmissionDraft::new(Kind::StreamedJob, "job".parse().unwrap(), spec), self.write_context());
        let mut id = None;
        let time = timed(|| id = self.scheduler.submit(&write, draft).unwrap().allocation);
        self.scheduler.take_entries();
        let placed = self.scheduler.ledger().allocation(id.unwrap()).unwrap();
        assert!(
            matches!((&placed.phase, starts_now), (Phase::Running(_), true) | (Phase::Booked(_), false)),
            "{placed:?}"
        );
        (placed.id, time)
    }

    /// Makes one booking, and times it. Half of all bookings fill the coming days, and half ask for a time in the next week.
    fn book_ahead(&mut self) -> Duration {
        let delay = if self.random.bool() { Span::from_secs(2 * HOUR_S) } else { self.random_hours(2, 168) };
        let (nodes, gpus) =
            if self.random.u32(..20) == 0 { (self.random.u32(2..=8), 8) } else { (1, self.random_gpu_count()) };
        let limit = self.random_hours(1, 24);
        self.place(nodes, gpus, limit, Start::NotBefore(NOW + delay), false).1
    }

    /// Times small jobs that start at once. Together they take under half of the free GPUs, so each one fits.
    fn start_now(&mut self, nodes: usize) -> Samples {
        let mut start = |_| {
            let gpus = self.random_gpu_count();
            self.place(1, gpus, Span::from_secs(HOUR_S), Start::Earliest, true).1
        };
        (0..nodes / 10).map(&mut start).collect()
    }

    fn future_windows(&mut self) -> Samples {
        (0..1000).map(|_| self.book_ahead()).collect()
    }

    fn huge_job(&mut self) -> Duration {
        let limit = self.random_hours(4, 24);
        let ((id, time), write) = (self.place(512, 8, limit, Start::Earliest, false), self.write_context());
        self.scheduler.cancel(&write, id, 0).unwrap();
        time
    }
}

pub fn at_full_size() {
    let mut cluster = BusyCluster::new(10_000, 100_000);
    let (now, later) = (cluster.start_now(10_000), cluster.future_windows());
    now.report("A start now", "ms");
    report_against("  99th percentile", now.percentile(99), "ms", Target::AtMost(1.0));
    later.report("A future window", "ms");
    report_against("  99th percentile", later.percentile(99), "ms", Target::AtMost(10.0));
    let huge = Samples::from_iter((0..21).map(|_| cluster.huge_job())).report("A job of 4,096 GPUs", "ms");
    report_against("  median", huge, "ms", Target::AtMost(50.0));
}

pub fn growth() {
    let [small, more_nodes, more_bookings] = [(1000, 10_000), (10_000, 10_000), (1000, 100_000)].map(|size| {
        let ((nodes, bookings), before) = (size, process::own_heap_mib());
        let mut cluster = BusyCluster::new(nodes, bookings);
        let memory = process::own_heap_mib() - before;
        report(&format!("{nodes} nodes and {bookings} bookings"), memory, "MiB");
        let now = cluster.start_now(nodes).report("  a start now", "ms");
        [memory, now, cluster.future_windows().report("  a future window", "ms")]
    });
    for (what, large, slower) in [("nodes", more_nodes, 2.0), ("bookings", more_bookings, 1.5)] {
        let figures = [("memory", 12.0), ("a start now", slower), ("a future window", slower)];
        for (at, (figure, most)) in figures.into_iter().enumerate() {
            let name = format!("Ten times the {what}: {figure}");
            report_against(&name, large[at] / small[at], "times", Target::AtMost(most));
        }
    }
}
