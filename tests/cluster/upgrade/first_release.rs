//! From the first release, whose binary `BERTH_FIRST_RELEASE` names. `make upgrade-test` builds it.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use super::stored_formats::assert_kept;
use super::{await_waiting, contents};
use crate::harness::{Cli, Cluster, Daemon, berth_binary, eventually, fleet, is_alive};
use crate::support::stop_flag::StopOnDrop;

const POLICY: &str = "[policy]\nkey_lifetime_s = 7200\n[policy.accounts.lab]\ncaps = { gpus = 6 }\n";
const FAR: &str = "--at 2035-01-01T09:00:00Z";

fn first_release() -> PathBuf {
    std::env::var_os("BERTH_FIRST_RELEASE").expect("BERTH_FIRST_RELEASE names the first release's binary").into()
}

/// Each daemon runs through a link of its own, so that it can be given another release alone.
fn link(cluster: &Cluster, daemon: &str, release: &Path) -> PathBuf {
    let link = cluster.path(format!("{daemon}.release/berth"));
    std::fs::create_dir_all(link.parent().unwrap()).unwrap();
    let _ = std::fs::remove_file(&link);
    symlink(release, &link).unwrap();
    link
}

fn daemon<'a>(cluster: &'a mut Cluster, name: &str) -> &'a mut Daemon {
    cluster.controllers.iter_mut().chain(&mut cluster.agents).find(|daemon| daemon.name == name).unwrap()
}

fn restart_on(cluster: &mut Cluster, name: &str, release: &Path) {
    assert!(daemon(cluster, name).terminate().success());
    link(cluster, name, release);
    daemon(cluster, name).start();
}

/// Starts a cluster of the first release. Its `cli` is the first release's too.
fn old_cluster(tuning: &str) -> Cluster {
    let (mut cluster, fleet) = (Cluster::empty(), fleet(4, 4));
    cluster.tuning = tuning.into();
    for name in ["ctl1", "ctl2", "ctl3"] {
        cluster.cli.program = link(&cluster, name, &first_release());
        cluster.add_controller().start();
    }
    cluster.write("fleet.toml", &fleet);
    for name in ["n1", "n2", "n3", "n4"] {
        cluster.cli.program = link(&cluster, name, &first_release());
        cluster.add_agent(name, "fleet = 'fleet.toml'\n").start();
    }
    cluster.cli.program = first_release();
    cluster.cli.ok("cluster init --timeout 60");
    cluster.await_agents();
    cluster
}

/// The ids of the work that is live during the upgrade, and must end correctly after it.
struct Running {
    job: u64,
    inside: u64,
    array: u64,
    dependent: u64,
    held: u64,
}

/// Gives the cluster one of every kind of stored state.
fn create_every_kind_of_state(cluster: &Cluster) -> Running {
    let cli = &cluster.cli;
    cluster.write("policy.toml", POLICY);
    cli.ok("policy apply policy.toml");
    cli.ok("cert entrust");
    cli.ok("token --role operator --name ben");
    cluster.cli_as("user", "eve");
    cli.ok("cert revoke --role user --name eve --why left");

    cli.ok("run -g1 echo from the first release");
    cli.await_state(cluster.submit("", "exit 4"), "failed");
    cli.ok(&format!("cancel {}", cli.id("alloc -J dropped --at now+1h")));
    let again = cluster.submit("--requeue -J again", "true");
    cli.await_state(again, "completed");
    cli.ok(&format!("requeue {again}"));
    eventually("it has run again", || cli.show(again)["attempt"] == 2 && cli.show(again)["state"] == "completed");

    cluster.cli_as("user", "ana").ok(&format!("alloc --gpus 2 -t1h {FAR} --key kept"));
    cli.ok("drain n4 --at 2035-02-01T09:00:00Z --until 2035-02-01T11:00:00Z --reason firmware");
    cli.ok("drain n4 --gpu 3 --reason fan");
    let reservation = cli.id("alloc -w n2 -g2 -t 5h");
    cli.await_state(reservation, "running");
    let inside = cluster.start_job(&format!("--in {reservation} -g1 -t 1h"), "inside", 0);
    let job = cluster.start_job("-w n1 -g2 -t 30-0 --account lab", "job", 3);
    let array =
        cluster.submit("-w n3 -g1 -t 1h --array 1-4%2", "echo >>array.runs; until [ -e array.go ]; do sleep 0.1; done");
    eventually("two tasks run", || cluster.read("array.runs").lines().count() == 2);
    let dependent = cluster.submit(&format!("--dependency afternotok:{job}"), "echo $0 >dependent.runs");
    Running { job, inside, array, dependent, held: cluster.submit("--hold", "true") }
}

/// The listings that do not change by themselves while the jobs run.
fn listings(cli: &Cli) -> Value {
    let json = |line| cli.json(&format!("{line} --timeout 60"));
    let mut allocations = cli.rows("list --all --timeout 60");
    allocations.retain(|it| it["name"] != "load");
    let gpus = cli.rows("gpus").into_iter().map(|gpu| Value::from_iter(["uuid", "state"].map(|key| gpu[key].clone())));
    Value::from_iter([allocations.into(), Value::from_iter(gpus), json("policy show"), json("actions")])
}

/// Books and cancels with the first release's client until told to stop. Returns the ids.
fn load(cli: &Cli, stop: &AtomicBool) -> Vec<u64> {
    let book = |_| {
        let id = cli.id("alloc -J load -t1m --at 2036-01-01T00:00:00Z --timeout 90");
        cli.ok(&format!("cancel {id} --timeout 90"));
        id
    };
    (0..100_000).take_while(|_| !stop.load(Ordering::Relaxed)).map(book).collect()
}

#[test]
#[ignore = "needs the first release's binary"]
fn a_full_cluster_is_upgraded_one_process_at_a_time_under_running_jobs() {
    let (mut cluster, new) = (old_cluster(""), PathBuf::from(berth_binary()));
    let (old_cli, new_cli) = (cluster.cli.clone(), Cli { program: new.clone(), ..cluster.cli.clone() });
    let running = create_every_kind_of_state(&cluster);
    old_cli.ok("cluster backup old.berth --timeout 60");
    let mut before = listings(&old_cli);
    // The operator did not set it, so it follows the default.
    assert_eq!(std::mem::replace(&mut before[2]["max_limit_s"], (14 * 86_400).into()), 365 * 86_400);
    let ids = |cli: &Cli| {
        Vec::from_iter(
            cli.json("cluster status --timeout 60")["members"].as_array().unwrap().iter().map(|it| it["id"].clone()),
        )
    };
    let members = ids(&old_cli);
    let runs_on_every_node = || old_cli.ok("run -J load -N4 -t1m --timeout 60 true");

    let stop = AtomicBool::new(false);
    let booked = std::thread::scope(|scope| {
        let (booking, stopper) = (scope.spawn(|| load(&old_cli, &stop)), StopOnDrop(&stop));
        assert!(cluster.controllers[0].terminate().success());
        let untouched = contents(&cluster, "ctl1");
        link(&cluster, "ctl1", &new);
        cluster.controllers[0].start();
        await_waiting(&cluster, 0);
        runs_on_every_node();
        assert!(contents(&cluster, "ctl1") == untouched);
        restart_on(&mut cluster, "ctl1", &first_release());
        cluster.cli_through(0).ok("list --timeout 60");

        restart_on(&mut cluster, "ctl1", &new);
        await_waiting(&cluster, 0);
        // The others now have entries that it must apply under the new release, as they did under the old.
        old_cli.ok("policy apply policy.toml --key again --timeout 60");
        runs_on_every_node();
        for name in ["ctl2", "ctl3"] {
            restart_on(&mut cluster, name, &new);
            eventually("the new release leads", || old_cli.run("cluster status").stdout.contains("Cluster version: 3"));
            runs_on_every_node();
        }
        for name in ["n1", "n2", "n3", "n4"] {
            restart_on(&mut cluster, name, &new);
            runs_on_every_node();
        }
        drop(stopper);
        booking.join().unwrap()
    });

    let all = new_cli.rows("list --all");
    assert!(
        booked.len() > 10 && booked.iter().all(|id| all.iter().any(|it| it["id"] == *id && it["state"] == "cancelled"))
    );
    assert_eq!(all.iter().filter(|it| it["name"] == "load" && it["state"] == "cancelled").count(), booked.len());
    for member in 0..3 {
        for program in [first_release(), new.clone()] {
            let mut now = listings(&Cli { program, ..cluster.cli_through(member) });
            // The last action is the policy's second setting.
            now[3].as_array_mut().unwrap().pop();
            assert_kept(&before, &now);
        }
    }
    assert_eq!(ids(&new_cli), members, "a member was taken to differ");
    assert_eq!(new_cli.json("cluster status")["time_disputed"], false);
    let ana = Cli { config: Some(cluster.path("user-ana.toml")), ..old_cli.clone() };
    let kept = all.iter().find(|it| it["user"] == "ana").unwrap();
    assert_eq!(ana.id(&format!("alloc --gpus 2 -t1h {FAR} --key kept")), kept["id"]);
    Cli { config: Some(cluster.path("user-eve.toml")), ..old_cli.clone() }.refuses("list", 1, "revoked");
    assert_eq!(old_cli.ok("logs 1"), "from the first release\n");
    old_cli.ok("token");

    for name in ["job", "inside", "array"] {
        cluster.write(&format!("{name}.go"), "");
    }
    old_cli.ok(&format!("release {}", running.held));
    assert_eq!(old_cli.await_state(running.job, "failed")["exit_code"], 3);
    for id in [running.inside, running.array, running.dependent, running.held] {
        old_cli.await_state(id, "completed");
    }
    for (name, runs) in [("job", 1), ("inside", 1), ("array", 4), ("dependent", 1)] {
        assert_eq!(cluster.read(&format!("{name}.runs")).lines().count(), runs, "{name}");
    }
    new_cli.ok("audit");

    let mut restored = Cluster::empty();
    (0..3).for_each(|_| restored.add_controller().start());
    restored.cli.ok(&format!("cluster restore {:?} --other-ca --timeout 60", cluster.path("old.berth")));
    for then in before[0].as_array().unwrap() {
        let now = restored.cli_through(2).json(&format!("show {} --timeout 60", then["id"]));
        ["user", "name", "attempt", "exit_code"].into_iter().for_each(|key| assert_eq!(then[key], now[key], "{then}"));
    }
    assert_kept(&before[2], &restored.cli.json("policy show"));
    assert_eq!(restored.cli.json("cluster status")["cluster_version"], 3);
    restored.cli.ok("audit");
}

/// With the third down, any difference between the two would stop all writes.
#[test]
#[ignore = "needs the first release's binary"]
fn a_member_that_applies_the_old_log_under_this_release_agrees_with_one_that_did_under_the_old() {
    let (mut cluster, new) = (old_cluster("silent_after_s = 3"), PathBuf::from(berth_binary()));
    assert!(cluster.controllers[0].terminate().success());
    cluster.cli.ok("list --timeout 60");
    create_every_kind_of_state(&cluster);
    let given_up = cluster.start_job("-w n4 -t 1h --requeue", "given_up", 0);
    let half_released = cluster.start_job("-w n1,n3 -N2 -t 1h", "half_released", 0);
    ["n3", "n4"].into_iter().for_each(|name| daemon(&mut cluster, name).kill());
    cluster.await_node("n4", "silent");
    cluster.cli.ok("node dead n4");
    cluster.cli.await_state(given_up, "queued");
    cluster.cli.ok(&format!("cancel {half_released}"));
    eventually("its first node has stopped it", || !is_alive(&cluster.read("half_released.runs")));
    cluster.cli.ok("run -w n1 -t1m true");
    cluster.cli_through(1).ok("list --timeout 60");

    cluster.controllers[2].kill();
    link(&cluster, "ctl1", &new);
    cluster.controllers[0].start();
    restart_on(&mut cluster, "ctl2", &new);
    cluster.cli.ok("run -w n1 -t1m --timeout 60 true");
    assert_eq!(cluster.cli_through(0).json(&format!("show {half_released} --timeout 60"))["state"], "releasing");
    assert!(!cluster.controllers[0].log().contains("installing the leader's snapshot"));
}

#[test]
#[ignore = "needs the first release's binary"]
fn a_cluster_that_is_held_at_version_1_is_upgraded_only_once_that_key_is_removed() {
    const HELD: &str = "highest_cluster_version = 1";
    let (mut cluster, new) = (old_cluster(HELD), PathBuf::from(berth_binary()));
    let job = cluster.start_job("-g1", "job", 0);
    assert!(cluster.controllers[0].terminate().success());
    let (untouched, new_cli) = (contents(&cluster, "ctl1"), Cli { program: new.clone(), ..cluster.cli.clone() });
    new_cli.refuses("controller --config ctl1.toml", 2, "holds the cluster at version 1");
    assert!(contents(&cluster, "ctl1") == untouched);
    cluster.controllers[0].start();
    cluster.cli_through(0).ok("list --timeout 60");

    for name in ["ctl1", "ctl2", "ctl3"] {
        let file = format!("{name}.toml");
        cluster.write(&file, &cluster.read(&file).replace(HELD, ""));
        restart_on(&mut cluster, name, &new);
        eventually("it has started", || daemon(&mut cluster, name).log().contains("has been upgraded"));
    }
    cluster.cli.ok("cert entrust --timeout 60");
    cluster.write("job.go", "");
    assert_eq!(cluster.cli.await_state(job, "completed")["attempt"], 1);
}
