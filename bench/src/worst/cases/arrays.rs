//! Small requests that stand for many tasks.

use super::{Case, LIKE, case};
use crate::worst::stage::Stage;

const JOBSPEC: &str = "version: 1\nresources: [{type: slot, label: task, count: 1, with: [{type: core, count: 1}]}]\n\
    tasks: [{command: ['true'], slot: task, count: {per_slot: 1}}]\nattributes: {system: {duration: 3600}}\n";

fn change_in_every_way(s: &mut Stage, indices: &str) {
    s.nodes(16);
    let array = s.grows("submit it", |s| s.id(&format!("submit --gpus-per-node 8 -a {indices} --wrap true")));
    s.stays("cancel one task", |s, done| _ = s.user(&format!("cancel {array}_{}", 2 * (s.n / 2 - done))));
    for verb in ["show", "hold", "update -t 2h", "release", "update --throttle 1"] {
        s.grows(verb, |s| s.user(&format!("{verb} {array}")));
    }
    s.grows("a takeover", |s| s.operator("cluster transfer"));
    s.grows("cancel", |s| s.user(&format!("cancel {array}")));
    s.grows("requeue", |s| s.user(&format!("requeue {array}")));
}

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("array", "Create Hold Release Cancel Requeue", (1_000_000, "tasks"), LIKE, |s| {
        change_in_every_way(s, &format!("1-{}", s.n));
    }),
    case("sparse-array", "Create Get Update", (9000, "tasks with gaps between them"), LIKE, |s| {
        change_in_every_way(s, &format!("2-{}:2", 2 * s.n));
    }),
    case("followed-array", "Cancel", (500_000, "tasks, each followed by one of another array"), LIKE, |s| {
        s.nodes(16);
        let first = s.id(&format!("submit --gpus-per-node 8 -a 1-{} --wrap true", s.n));
        s.id(&format!("submit -a 1-{} -d aftercorr:{first} --wrap true", s.n));
        s.stays("one task ends", |s, done| _ = s.user(&format!("cancel {first}_{}", done + 1)));
        s.grows("cancel the first array", |s| s.user(&format!("cancel {first}")));
    }),
    case("failing-array", "Session Requeue", (30_000, "tasks, of which every other fails"), LIKE, |s| {
        s.nodes(16);
        let array = s.id(&format!("submit -H -J alternates -a 1-{} --wrap true", s.n));
        s.grows("run them", |s| {
            s.user(&format!("release {array}"));
            s.fails(&format!("wait {array}"), "failed");
        });
        s.grows("requeue those that failed", |s| s.user(&format!("requeue --hold {array}")));
    }),
    case("hostlist", "Create", (100_000, "names in the constraint of an array"), LIKE, |s| {
        s.nodes(4);
        s.cluster.write("job.yaml", JOBSPEC);
        s.grows("submit it", |s| s.id(&format!("submit -a 1-64 --requires 'not host:zzz[1-{}]' job.yaml", s.n)));
        s.grows("a takeover", |s| s.operator("cluster transfer"));
        s.grows("list its tasks", |s| s.user("list"));
    }),
];
