//! Locks, data folders and keys are private whatever the umask, and a job's files follow its submitter's.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use berth_proto::v1;
use nix::unistd::{Uid, User};

use super::{add_real_node, make_folder, mode, start_agent, with_umask};
use crate::harness::{Cluster, eventually, fleet};
use crate::support::prerequisites::require_root;

fn assert_an_open_lock_is_replaced(folder_owner: Uid) {
    let mut cluster = Cluster::start(1, "");
    let uuid = add_real_node(&mut cluster, "").gpus[0].uuid.clone();
    let (folder, lock) = (cluster.path("locks"), cluster.path(format!("locks/{uuid}.lock")));
    make_folder(&folder, 0o1777);
    chown(&folder, Some(folder_owner.as_raw()), None).unwrap();
    let held = File::create(&lock).unwrap();
    held.set_permissions(Permissions::from_mode(0o666)).and_then(|()| held.lock()).unwrap();
    fs::create_dir_all(lock.with_extension("inner").join("planted")).unwrap();
    start_agent(&mut cluster);
    cluster.cli.ok("run -g1 true");
    assert_eq!((mode(&folder), mode(&lock)), (0o700, 0o600));
    assert_eq!(fs::metadata(&folder).unwrap().uid(), Uid::effective().as_raw());
}

#[test]
fn a_lock_that_anybody_could_open_is_replaced_so_that_holding_it_keeps_no_gpu_out_of_service() {
    assert_an_open_lock_is_replaced(Uid::effective());
}

#[test]
fn data_folders_keys_tokens_and_backups_are_private_under_any_umask_even_if_the_folders_were_there() {
    let mut cluster = Cluster::empty();
    let cli = cluster.cli.clone();
    let carelessly = |line: &str| assert!(with_umask(&mut cli.command(line), 0).output().unwrap().status.success());
    ["ctl1", "n1", "n1/attempts", "login", "dev"].iter().for_each(|name| make_folder(&cluster.path(name), 0o777));
    with_umask(&mut cluster.add_controller().command, 0);
    cluster.controllers[0].start();
    cli.ok("cluster init --timeout 60");
    cli.ok("cert entrust");
    cluster.add_fleet(&fleet(1, 0));
    with_umask(&mut cluster.agents[0].command, 0);
    start_agent(&mut cluster);
    carelessly("cert init --dir new/ca");
    carelessly("cluster backup backup");
    let token = cli.json("token --role login")["token"].as_str().unwrap().to_owned();
    let login = cli.spawn("login-node", &format!("login-node --data login --socket login.sock --join {token}"));
    let mut dev = cli.spawn("dev-cluster", "dev --data dev --demo --replicas 1");
    let made = ["login.sock", "n1/clock", "dev/client.toml"];
    eventually("all have started", || made.iter().all(|name| cluster.path(name).exists()));
    dev.terminate();
    let shown_by_ps = fs::read_to_string(format!("/proc/{}/cmdline", login.pid())).unwrap();
    assert!(shown_by_ps.ends_with(&format!("--join\0{}\0", "x".repeat(token.len()))), "{shown_by_ps}");

    let dev = if Uid::effective().is_root() { 0o711 } else { 0o700 };
    #[rustfmt::skip]
    let expected = [
        ("ctl1", 0o700), ("n1", 0o711), ("n1/attempts", 0o700), ("n1/clock", 0o600), ("login", 0o700), ("new", 0o755),
        ("new/ca", 0o700), ("new/ca/ca.key", 0o600), ("backup", 0o600), ("dev", dev), ("dev/certs", 0o700),
        ("dev/logs", 0o700),
    ];
    assert_eq!(expected.map(|(name, _)| (name, mode(&cluster.path(name)))), expected);
}

#[test]
fn a_job_and_its_logs_have_the_submitters_umask() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    let reservation = cluster.cli.id("alloc -c1 --mem 1 --wait");
    for (name, mask) in [("strict", 0o077), ("open", 0o002)] {
        for line in [
            format!("submit --mem 1 --wait -o {name}.log --wrap 'touch {name}.batch'"),
            format!("run --mem 1 -o {name}.%t touch {name}.run"),
            format!("exec {reservation} touch {name}.exec"),
        ] {
            assert!(with_umask(&mut cluster.cli.command(&line), mask).output().unwrap().status.success(), "{line}");
        }
        for end in ["log", "batch", "0", "run", "exec"] {
            assert_eq!(mode(&cluster.path(format!("{name}.{end}"))), 0o666 & !mask, "{name}.{end}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_who_gives_no_umask_gets_private_files_and_a_bad_one_is_refused() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    let create = async |umask: Option<u32>| {
        let directory = cluster.path("").display().to_string();
        let work = Some(v1::Work { script: b"#!/bin/sh\n".into(), directory, umask, ..Default::default() });
        let (key, request) = (format!("key-{}", umask.unwrap_or(0)), Some(Default::default()));
        let request = &v1::CreateRequest { key, request, work, ..Default::default() };
        cluster.client().allocations(|mut stub| async move { stub.create(request.clone()).await }).await
    };
    assert!(create(Some(0o1000)).await.unwrap_err().to_string().contains("give 0 to 0777"));
    create(None).await.unwrap();
    cluster.cli.await_state(1, "completed");
    assert_eq!(mode(&cluster.path("slurm-1.out")), 0o600);
}

mod needs_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_lock_folder_that_another_user_owns_is_taken_over() {
        require_root();
        assert_an_open_lock_is_replaced(User::from_name("nobody").unwrap().unwrap().uid);
    }

    #[test]
    #[ignore = "needs root"]
    fn another_users_link_in_the_place_of_the_lock_folder_is_not_followed() {
        require_root();
        let mut cluster = Cluster::start(1, "");
        add_real_node(&mut cluster, "");
        make_folder(&cluster.path("elsewhere"), 0o755);
        symlink("elsewhere", cluster.path("locks")).unwrap();
        let nobody = User::from_name("nobody").unwrap().map(|user| user.uid.as_raw());
        std::os::unix::fs::lchown(cluster.path("locks"), nobody, None).unwrap();
        start_agent(&mut cluster);
        cluster.cli.ok("run -g1 true");
        assert_eq!(
            (mode(&cluster.path("elsewhere")), cluster.path("elsewhere").read_dir().unwrap().count()),
            (0o755, 0)
        );
    }
}
