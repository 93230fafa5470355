//! On a full calendar, and inside reservations.

use std::time::{Duration, SystemTime};

use berth_harness::eventually;
use berth_proto::v1::request::Start;

use super::{BOTH, Case, case};
use crate::requests::{self, BOOK_EVERYTHING};
use crate::worst::stage::Stage;

/// As many as one user may have.
const EXACT_WINDOWS: usize = 1000;

/// Books windows one after another from tomorrow on, and returns the node that has the first.
fn exact_windows(s: &Stage) -> String {
    let (tomorrow, mut ids) = (SystemTime::now() + Duration::from_hours(24), Vec::new());
    for first in (0..s.n).step_by(EXACT_WINDOWS) {
        let user = format!("user{first}");
        s.cluster.cli_as("user", &user);
        let mut stub = requests::connect(&s.cluster, s.cluster.leader(), &s.cluster.credentials("user", &user));
        ids.extend(s.submit_with(
            &mut stub,
            EXACT_WINDOWS.min(s.n - first),
            "--gpus-per-node 8 -t 1",
            |number, job| {
                let start = tomorrow + Duration::from_mins(3 * (first + number) as u64);
                job.request.as_mut().unwrap().start = Some(Start::At(start.into()));
            },
        ));
    }
    s.show(ids[0])["nodes"][0]["name"].as_str().unwrap().to_owned()
}

/// One user with no bounds stands for many users within theirs.
fn bookings(s: &mut Stage) -> Vec<u64> {
    s.nodes(64);
    s.policy(BOOK_EVERYTHING);
    s.submit(s.n, "--gpus-per-node 8 -t 1h")
}

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("windows", "Drain Resume DeclareDead RemoveNode", (3000, "exact windows on one node"), BOTH, |s| {
        s.nodes(4);
        let node = exact_windows(s);
        s.grows("a takeover", |s| s.operator("cluster transfer"));
        s.grows("drain the node", |s| s.operator(&format!("drain {node} --reason worst")));
        s.grows("resume it", |s| s.operator(&format!("resume {node}")));
        let node = s.show(1)["nodes"][0]["name"].as_str().unwrap().to_owned();
        s.grows("a month's maintenance of their next node", |s| {
            s.operator(&format!("drain {node} --reason worst --at now+1h --until now+30d"))
        });
        let node = s.show(1)["nodes"][0]["name"].as_str().unwrap().to_owned();
        s.fleet = None;
        s.grows("declare the next one dead, and remove it", |s| {
            eventually("its agent is gone", || s.cluster.cli.run(&format!("node dead {node}")).status == Some(0));
            s.operator(&format!("node remove {node}"))
        });
    }),
    case("full-calendar", "Plan Extend Create Session", (20_000, "bookings"), BOTH, |s| {
        let ids = bookings(s);
        s.grows("when the whole fleet is free", |s| s.user("when -N64 --exclusive -t 1d"));
        s.grows("refuse an exact window on the whole fleet", |s| s.fails("alloc -N64 --exclusive --at now+30m -t 1d", "earliest"));
        s.grows("try to extend a running job", |s| s.cluster.cli.run(&format!("extend {} +7d", ids[0])));
        s.stays("a job ends early", |s, done| _ = s.user(&format!("cancel {}", ids[done])));
        s.grows("a takeover", |s| s.operator("cluster transfer"));
        s.grows("drain a node", |s| s.operator("drain n00002 --reason worst"));
        s.grows("a policy with the default bounds and a cap", |s| s.policy("[policy.user_caps]\ngpus = 64"));
        s.fleet = None;
        s.grows("every node falls silent", |s| s.cluster.await_node("n00064", "silent"));
    }),
    case("wide-reservation", "TransferLeadership", (40, "nodes, reserved for 64 jobs of as many"), BOTH, |s| {
        s.nodes(64);
        let reservation = s.id(&format!("alloc -N{} --exclusive --at now+1d -t 2d", s.n));
        s.grows("submit them", |s| s.submit(64, &format!("--in {reservation} -N{} --gpus-per-node 8 -t 10", s.n)));
        s.grows("submit an array too", |s| s.id(&format!("submit --in {reservation} -N{} -t 10 -a 1-64 --wrap true", s.n)));
        s.grows("a takeover", |s| s.operator("cluster transfer"));
        s.grows("drain one of its nodes", |s| s.operator(&format!("drain {} --reason worst", s.show(reservation)["nodes"][0]["name"])));
        s.grows("cancel it", |s| s.user(&format!("cancel {reservation}")));
    }),
    case("full-reservation", "Extend Update Release", (20_000, "jobs in a reservation"), BOTH, |s| {
        s.nodes(64);
        let reservation = s.id("alloc -N32 --exclusive -t 2d --wait");
        let ids = s.grows("submit them", |s| s.submit(s.n, &format!("--in {reservation} --gpus-per-node 8 -t 1h")));
        s.stays("a job ends", |s, done| _ = s.user(&format!("cancel {}", ids[done])));
        s.grows("extend it", |s| s.user(&format!("extend {reservation} +1d")));
        s.grows("share it", |s| s.user(&format!("update {reservation} --share-with other")));
        s.grows("a takeover", |s| s.operator("cluster transfer"));
        s.grows("release it", |s| s.user(&format!("release {reservation}")));
    }),
    case("preemption", "Create", (4000, "preemptible jobs"), BOTH, |s| {
        s.nodes(64);
        s.grows("start them", |s| s.submit(s.n, "--preemptible -c1 -t 1d"));
        s.grows("a job of the whole fleet", |s| s.id("submit -N64 --exclusive -t 1h --wrap true"));
    }),
];
