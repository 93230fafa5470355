//! Beside a long queue, and beside a long history.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use berth_harness::eventually;
use berth_proto::v1::dependency::Kind;

use super::{BOTH, Case, LIKE, case};
use crate::worst::jobs::{dependency, terms};
use crate::worst::stage::Stage;

const QUEUE: (usize, &str) = (50_000, "waiting jobs");
/// They leave the first node free.
const WAITING: &str = "--gpus-per-node 8 -t 1h -x n00001";

fn queue(s: &mut Stage) {
    s.nodes(64);
    s.submit(s.n, WAITING);
}

/// Sleeps until what has `ended` is older than the shortest history, and a prune is near. With keys that last a minute,
/// the leader prunes on each quarter of a minute. A step that waited for that would mostly measure the bystander.
fn await_next_prune(ended: Instant) {
    sleep(Duration::from_secs(61).saturating_sub(ended.elapsed()));
    sleep(Duration::from_secs(15 - (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 2) % 15));
}

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("events", "BatchCreate Get Hold Release Update", QUEUE, BOTH, |s| {
        s.nodes(64);
        let ids = s.grows("submit them", |s| s.submit(s.n, WAITING));
        let (last, other) = (ids[s.n - 1], s.cluster.cli_as("user", "other"));
        s.stays("a job ends that frees nothing for them", |_, _| _ = other.ok("submit -W -J succeeds -w n00001 --wrap true"));
        s.stays("a job ends and the next starts", |s, done| _ = s.user(&format!("cancel {}", ids[done])));
        s.stays("submit one more", |s, _| _ = s.user(&format!("submit {WAITING} --wrap true")));
        s.stays("hold, update and release one", |s, _| {
            ["hold", "update --nice=1", "release"].iter().for_each(|verb| _ = s.user(&format!("{verb} {last}")));
        });
        s.stays("book a window and cancel it", |s, _| _ = s.user(&format!("cancel {}", s.id("alloc -g1 --at now+30d"))));
        s.stays("why", |s, _| _ = s.user(&format!("why {last}")));
        s.stays("when", |s, _| _ = s.user("when -N32 --gpus-per-node 8 -t 1d"));
        s.stays("list for a user with no jobs", |s, _| _ = s.user("list --user nobody"));
        s.stays("the calendar of an idle node", |s, _| _ = s.user("calendar --node n00001"));
        s.stays("list the nodes", |s, _| _ = s.user("nodes"));
    }),
    case("queue", "List Audit TransferLeadership SetPolicy AddMember RemoveMember", QUEUE, BOTH, |s| {
        queue(s);
        s.grows("list them", |s| s.user("list"));
        s.grows("audit", |s| s.user("audit"));
        s.grows("a takeover", |s| s.operator("cluster transfer"));
        s.grows("drain a node", |s| s.operator("drain n00002 --reason worst"));
        s.grows("a cap that none of them meets", |s| s.policy("[policy.user_caps]\ngpus = 0\n[policy.users.bystander.caps]\ngpus = 8"));
        s.grows("lift the cap", |s| s.policy("[policy]\nhandover_s = 20"));
        s.cluster.add_controller().start();
        s.grows("add a member and remove it", |s| {
            ["add", "remove"].map(|verb| s.operator(&format!("cluster {verb} {}", s.cluster.address(3))))
        });
    }),
    case("cancel-all", "CancelMatching", (5000, "waiting jobs"), BOTH, |s| {
        queue(s);
        s.grows("cancel them", |s| s.user("cancel --name job"));
    }),
    case("singletons", "Update", (10_000, "jobs of one name"), LIKE, |s| {
        s.nodes(4);
        let (held, other) = (s.id("submit -H -J held --wrap true"), s.id("submit -H -J other --wrap true"));
        let ids = s.grows("submit them", |s| s.submit(s.n, "-J chain -d singleton"));
        s.grows("a job is to follow the last", |s| s.user(&format!("update {other} -d afterok:{}", ids[s.n - 1])));
        s.grows("the last is to follow a job", |s| s.user(&format!("update {} -d singleton,afterok:{held}", ids[s.n - 1])));
        s.grows("the second is to follow a job", |s| s.user(&format!("update {} -d singleton,afterok:{held}", ids[1])));
        s.grows("a takeover", |s| s.operator("cluster transfer"));
        s.stays("one ends", |s, done| _ = s.user(&format!("cancel {}", ids[done % s.n])));
    }),
    case("dependents", "Cancel", (20_000, "jobs that follow one"), BOTH, |s| {
        s.nodes(64);
        for (name, kind) in [("it ends, and they may start", "afterany"), ("it fails, and they are cancelled", "afterok")] {
            let first = s.id("submit -H --wrap true");
            s.submit(s.n, &format!("{WAITING} -d {kind}:{first}"));
            s.grows(name, |s| s.user(&format!("cancel {first}")));
        }
    }),
    case("chain", "Cancel", (20_000, "jobs that each follow the one before"), LIKE, |s| {
        s.nodes(4);
        let first = s.id("submit -H --wrap true");
        s.submit_with(&mut s.connect(), s.n, "-t 1h", |number, job| {
            terms(job).dependencies = vec![dependency(Kind::AfterOk, first + number as u64)];
        });
        s.grows("refuse to close the circle", |s| s.fails(&format!("update {first} -d afterok:{}", first + s.n as u64), "wait for itself"));
        s.grows("cancel the first", |s| s.user(&format!("cancel {first}")));
    }),
    case("dependencies", "BatchCreate", (500, "jobs with 1,000 dependencies each"), LIKE, |s| {
        s.nodes(4);
        let all = Vec::from_iter(s.submit(1000, "-H -J first").into_iter().map(|id| dependency(Kind::AfterAny, id)));
        let mut stub = s.connect();
        s.grows("submit them in one batch", |s| s.submit_with(&mut stub, s.n, "-t 1h", |_, job| terms(job).dependencies = all.clone()));
        s.grows("all 1,000 end", |s| s.user("cancel --name first"));
    }),
    case("history", "GetUsage List SetPolicy", (20_000, "ended jobs"), LIKE, |s| {
        s.nodes(16);
        s.policy("[policy]\nkey_lifetime_s = 60");
        let array = s.id(&format!("submit -W -J succeeds -x n00001 -a 1-{} --wrap true", s.n));
        let ended = Instant::now();
        s.grows("all usage", |s| s.user("usage"));
        s.grows("list them", |s| s.user("list --all"));
        s.stays("list for a user with no jobs", |s, _| _ = s.user("list --all --user nobody"));
        s.stays("the calendar of an idle node", |s, _| _ = s.user("calendar --node n00001"));
        s.stays("the usage of the last second", |s, _| _ = s.user("usage --last 1s"));
        await_next_prune(ended);
        s.grows("all of them expire", |s| {
            s.policy("[policy]\nhistory_s = 60");
            eventually("they are forgotten", || s.cluster.cli.run(&format!("show {array}")).status == Some(1));
        });
    }),
];
