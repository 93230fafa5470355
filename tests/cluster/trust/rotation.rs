//! Moving to a new CA.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use serde_json::json;

use crate::harness::{Cli, Cluster, Daemon, current_user, eventually};
use crate::support::stop_flag::StopOnDrop;

fn finish(cluster: &Cluster) {
    eventually("every holder has moved", || cluster.cli.json("cert status --timeout 60")["behind"] == json!([]));
    assert_eq!(cluster.cli.json("cert rotate --finish --timeout 60")["authorities"].as_array().unwrap().len(), 1);
}

fn copy_folder(cluster: &Cluster, from: &str, to: &str) -> Cli {
    std::fs::create_dir(cluster.path(to)).unwrap();
    for file in ["ca.pem", "cert.pem", "key.pem", "client.toml"] {
        cluster.write(&format!("{to}/{file}"), &cluster.read(&format!("{from}/{file}")));
    }
    Cli { config: Some(cluster.path(to).join("client.toml")), ..cluster.cli.clone() }
}

#[test]
fn the_ca_is_rotated_under_load_and_no_request_or_job_fails() {
    let mut cluster = Cluster::start_entrusted(3);
    cluster.join_agent(&cluster.token(""), "n1");
    let ((mut login, by_socket), by_file) = (cluster.login_node(), cluster.join_person("user", &current_user()));
    let old = copy_folder(&cluster, &format!("user-{}", current_user()), "old");
    let script = "echo before; until [ -e ../go ]; do sleep 0.1; done; echo after";
    let mut long = by_socket.spawn("long", &format!("run sh -c '{script}'"));
    eventually("the long job runs", || long.log().contains("before\n"));
    cluster.cli.ok("cert init --dir new");

    let (stop, rounds) = (AtomicBool::new(false), [AtomicUsize::new(0), AtomicUsize::new(0)]);
    thread::scope(|scope| {
        let _stop = StopOnDrop(&stop);
        for (user, count) in [&by_socket, &by_file].into_iter().zip(&rounds) {
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed) {
                    assert_eq!(user.ok("run --timeout 60 echo ran"), "ran\n");
                    count.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        let await_more_jobs = || {
            let before = rounds.each_ref().map(|count| count.load(Ordering::Relaxed));
            eventually("more jobs have run", || (0..2).all(|at| rounds[at].load(Ordering::Relaxed) > before[at] + 1));
        };
        await_more_jobs();
        assert_eq!(cluster.cli.json("cert rotate --dir new --timeout 60")["rotating"], true);
        await_more_jobs();
        finish(&cluster);
        await_more_jobs();
    });
    cluster.write("go", "");
    assert!(long.await_exit().success() && long.log().contains("after\n"), "{}", long.log());
    assert_eq!(long.log().matches("before\n").count(), 1);
    assert!(cluster.cli.rows("list --all").iter().all(|job| job["state"] == "completed" && job["attempt"] == 1));

    // A user whose certificate the old CA signed is refused, even once that user trusts the new CA.
    cluster.write("old/ca.pem", &cluster.read("new/ca.pem"));
    assert!(old.run("list --timeout 2").status > Some(0));
    let mut daemons = Vec::from_iter(cluster.controllers.iter_mut().chain(&mut cluster.agents).chain([&mut login]));
    daemons.iter_mut().for_each(|daemon| daemon.kill());
    daemons.into_iter().for_each(Daemon::start);
    eventually("the socket is served again", || login.log().matches("serves its users").count() == 2);
    cluster.await_agents();
    assert_eq!(by_socket.ok("run --timeout 60 echo restarted"), "restarted\n");
    for controller in 1..=3 {
        assert_eq!(cluster.read(&format!("ctl{controller}-ca.pem")), cluster.read("new/ca.pem"));
    }
}

#[test]
fn a_rotation_waits_for_those_whom_it_would_lock_out_unless_forced() {
    let cluster = Cluster::start_entrusted(1);
    let (ana, bo, cli) = (cluster.join_person("user", "ana"), cluster.join_person("user", "bo"), &cluster.cli);
    cluster.write("ca.pem", &cluster.read("certs/ca.pem"));
    cluster.write("ca.key", &cluster.read("certs/ca.key"));
    cli.refuses("cert rotate --dir certs", 1, "the CA in use");
    ["new", "newer"].into_iter().for_each(|dir| drop(cli.ok(&format!("cert init --dir {dir}"))));
    (0..2).for_each(|_| drop(cli.ok("cert rotate --dir new --timeout 60")));
    cli.refuses("cert rotate --dir newer", 1, "under way");
    cli.refuses("cert rotate --finish", 1, "user ana, user bo");
    ana.ok("list");
    assert!(!cli.refuses("cert rotate --finish", 1, "user bo").contains("ana"));

    cli.ok("cert rotate --finish --force --timeout 60");
    ana.ok("list");
    assert!(bo.run("list --timeout 2").status > Some(0));
    cli.refuses("cert rotate --dir .", 1, "retired");
}

#[test]
fn a_controller_that_is_down_holds_a_rotation_up_and_follows_when_it_returns() {
    let mut cluster = Cluster::start_entrusted(3);
    cluster.controllers[2].kill();
    cluster.cli.ok("cert init --dir new");
    cluster.cli.ok("cert rotate --dir new --timeout 60");
    cluster.cli.refuses("cert rotate --finish --timeout 60", 1, &cluster.address(2));
    cluster.controllers[2].start();
    finish(&cluster);
    cluster.controllers[0].kill();
    cluster.cli_through(2).ok("list --timeout 60");
}
