//! An older copy of a member's folder is put back, as a virtual machine's snapshot does.

use std::path::PathBuf;

use super::{await_rebuilt, await_trouble, book, doctor_output, id_of, leader_and_followers};
use crate::harness::{Cluster, eventually, fleet};
use crate::support::files::copy_folder;

fn copy_of(cluster: &mut Cluster, member: usize) -> PathBuf {
    let daemon = &mut cluster.controllers[member];
    let copy = daemon.data.with_extension("copy");
    daemon.kill();
    copy_folder(&daemon.data, &copy);
    daemon.start();
    copy
}

/// Makes a booking. On return every member has synced it, and has heard that the others have.
fn book_everywhere(cluster: &Cluster, name: &str) {
    let id = book(cluster, name);
    for member in 0..3 {
        cluster.cli_through(member).ok(&format!("show {id} --timeout 60"));
    }
    for member in 0..3 {
        cluster.cli_through(member).ok("cluster status --timeout 60");
    }
}

fn put_back(cluster: &mut Cluster, member: usize, copy: &std::path::Path) {
    cluster.controllers[member].kill();
    copy_folder(copy, &cluster.controllers[member].data);
    cluster.controllers[member].start();
}

#[test]
fn a_rolled_back_follower_is_rebuilt_by_itself_once_and_then_by_an_operator() {
    let mut cluster = Cluster::start(3, &fleet(1, 4));
    let [_, victim, third] = leader_and_followers(&cluster);
    let (former, copy) = (id_of(&cluster, victim), copy_of(&mut cluster, victim));
    book_everywhere(&cluster, "forgotten");
    put_back(&mut cluster, victim, &copy);
    await_rebuilt(&cluster, victim, &former);
    assert!(cluster.controllers[victim].log().contains("older than another member remembers"));

    // No member has the copy's id any longer. Copying over a folder would leave in place what the first rebuild set
    // aside, so the copy gets that too.
    std::fs::create_dir(copy.join(format!("db.withdrawn-{former}"))).unwrap();
    let rebuilt = id_of(&cluster, victim);
    put_back(&mut cluster, victim, &copy);
    await_trouble(&cluster, victim, third, "displaced");
    assert!(doctor_output(&cluster).contains(&format!("berth cluster replace {}", cluster.address(victim))));
    cluster.cli.ok(&format!("cluster replace {} --timeout 60", cluster.address(victim)));
    await_rebuilt(&cluster, victim, &rebuilt);

    cluster.controllers[third].kill();
    book(&cluster, "after");
    assert_eq!(cluster.cli_through(victim).rows("list --timeout 60").len(), 2);
}

#[test]
fn a_rolled_back_member_makes_no_majority_with_a_peer_that_remembers_it_and_keeps_its_data_meanwhile() {
    let mut cluster = Cluster::start(3, &fleet(1, 4));
    let [victim, witness, third] = leader_and_followers(&cluster);
    let (former, copy) = (id_of(&cluster, victim), copy_of(&mut cluster, victim));
    book_everywhere(&cluster, "forgotten");
    [victim, third].into_iter().for_each(|member| cluster.controllers[member].kill());
    assert!(cluster.controllers[witness].terminate().success());
    put_back(&mut cluster, victim, &copy);
    cluster.controllers[witness].start();

    await_trouble(&cluster, victim, witness, "rolled_back");
    cluster.cli.refuses("alloc --at now+2d --timeout 3", 3, "older than another member remembers");
    assert!(doctor_output(&cluster).contains("its data folder is older"));
    assert_eq!(id_of(&cluster, victim), former);

    cluster.controllers[third].start();
    await_rebuilt(&cluster, victim, &former);
    eventually("it has the booking", || cluster.cli_through(victim).rows("list --timeout 60").len() == 1);
}
