//! Half an hour of bookings that come and go, while 1,000 watchers follow them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_harness::{Cluster, Daemon};
use berth_proto::v1;
use futures::future::{join, join_all};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tonic::Streaming;

use crate::figures::{Target, report, report_against};
use crate::fleet;
use crate::load::{block_on, new_key};
use crate::process;
use crate::requests::{self, BOOK_EVERYTHING, Stub};

const WATCHERS: usize = 1000;
/// This many watchers see every change. Each of the others follows the allocations of one name, as a workflow tool does.
const UNFILTERED: usize = 10;
const CLIENTS: usize = 10;
const EACH_CLIENT_EVERY: Duration = Duration::from_millis(50);
const LAST: &str = "last";

type Gauge = fn(&Daemon) -> f64;
const GAUGES: [(&str, &str, Gauge); 3] = [
    ("Memory", "MiB", process::resident_mib),
    ("Disk", "MiB", |controller| process::disk_mib(&controller.data)),
    ("Open files", "", process::open_files),
];

/// How many allocations were seen to be cancelled, and the sum of their ids.
#[derive(Clone, Copy, Default, PartialEq)]
struct Cancelled {
    count: u64,
    id_sum: u64,
}

impl Cancelled {
    fn add(&mut self, id: u64) {
        self.count += 1;
        self.id_sum += id;
    }
}

async fn book_and_cancel(stub: &mut Stub, name: String) -> u64 {
    let id = stub.create(v1::CreateRequest { name, ..requests::booking() }).await.unwrap().into_inner().id;
    stub.cancel(v1::CancelRequest { key: new_key(), id, ..Default::default() }).await.unwrap();
    id
}

/// Reads events up to the revision in `last`, which is set when the churn ends. An allocation counts only if it was
/// seen booked before it was cancelled.
async fn watch(mut events: Streaming<v1::WatchEvent>, last: &RefCell<u64>) -> Cancelled {
    let (mut seen, mut booked, mut revision) = (Cancelled::default(), Vec::new(), 0);
    while revision < *last.borrow() {
        let Ok(event) = timeout(Duration::from_secs(5), events.message()).await else { continue };
        let event = event.unwrap().unwrap();
        assert!(event.revision > revision || revision == 0);
        revision = event.revision;
        match event.allocation {
            Some(allocation) if allocation.state() == v1::State::Booked => booked.push(allocation.id),
            Some(allocation) => booked.extract_if(.., |id| *id == allocation.id).for_each(|id| seen.add(id)),
            None => {}
        }
    }
    seen
}

pub fn measure() {
    let minutes = std::env::var("BERTH_CHURN_MINUTES").map_or(30, |minutes| minutes.parse().unwrap());
    let length = Duration::from_mins(minutes);
    let cluster = Cluster::start(3, &(fleet::file(4) + "[policy]\nhistory_s = 60\n" + BOOK_EVERYTHING));
    let (credentials, leader, term) = (requests::operator(&cluster), cluster.leader(), cluster.term());
    let name = |watcher: usize| if watcher < UNFILTERED { String::new() } else { format!("flow-{watcher}") };
    let open = |watcher| {
        let filter = Some(v1::Filter { name: name(watcher), ..Default::default() });
        let mut stub = requests::connect(&cluster, watcher % 3, &credentials);
        block_on(stub.watch(v1::WatchRequest { after: None, filter })).unwrap().into_inner()
    };
    let (streams, last) = (Vec::from_iter((0..WATCHERS).map(open)), RefCell::new(u64::MAX));
    let (stub, began) = (requests::connect(&cluster, leader, &credentials), Instant::now());
    let made = RefCell::new(BTreeMap::<String, Cancelled>::new());
    let note = |name: String, id| [String::new(), name].map(|it| made.borrow_mut().entry(it).or_default().add(id));
    let keep_churning = async |_| {
        let (mut stub, mut ticks) = (stub.clone(), interval(EACH_CLIENT_EVERY));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while ticks.tick().await.into_std() < began + length {
            let name = name(fastrand::usize(UNFILTERED..WATCHERS));
            note(name.clone(), book_and_cancel(&mut stub, name).await);
        }
    };
    let keep_reading = async {
        let mut readings = Vec::new();
        while began.elapsed() < length {
            readings.push(GAUGES.map(|(.., gauge)| cluster.controllers.iter().map(gauge).fold(0.0, f64::max)));
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        readings
    };
    let churn = async {
        let (_, readings) = join(join_all((0..CLIENTS).map(keep_churning)), keep_reading).await;
        let mut stub = stub.clone();
        note(LAST.into(), book_and_cancel(&mut stub, LAST.into()).await);
        last.replace(stub.list(v1::ListRequest::default()).await.unwrap().into_inner().revision);
        readings
    };
    let watchers = streams.into_iter().map(|events| watch(events, &last));
    let (readings, seen) = block_on(tokio::task::unconstrained(join(churn, join_all(watchers))));

    let made = made.into_inner();
    report(&format!("Booked and cancelled in {minutes} minutes"), made[""].count as f64, "");
    let missed =
        |&(watcher, seen): &(usize, &Cancelled)| *seen != made.get(&name(watcher)).copied().unwrap_or_default();
    report_against(
        "Watchers that missed any",
        seen.iter().enumerate().filter(missed).count() as f64,
        "",
        Target::AtMost(0.0),
    );
    report_against("Elections", (cluster.term() - term) as f64, "", Target::AtMost(0.0));
    for (at, (what, unit, _)) in GAUGES.into_iter().enumerate() {
        let thirds = readings.chunks(readings.len().div_ceil(3));
        let peaks = Vec::from_iter(thirds.map(|third| third.iter().map(|reading| reading[at]).fold(0.0, f64::max)));
        println!("  {what}, the most in each third of the run: {peaks:.0?} {unit}");
        report_against("  the last to the second", peaks[2] / peaks[1], "times", Target::AtMost(1.1));
    }
}
