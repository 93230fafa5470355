//! What a job's options mean on its node: warning signals, arrays, and running inside a reservation.

use berth_nvml_stand_in::Driver;

use crate::harness::{Cluster, eventually, fleet};
use crate::support::real_node::RealNode;

#[test]
fn a_job_is_warned_once_before_its_end_even_with_no_agent() {
    let mut cluster = Cluster::start(1, &fleet(1, 0));
    let script = "trap 'echo warned >>log' USR1; echo began >>log; until [ -e go ]; do sleep 0.1; done";
    let id = cluster.submit("-t 10 --signal B:USR1@585", script);
    eventually("it begins", || cluster.read("log").starts_with("began"));
    cluster.agents[0].kill();
    eventually("it is warned", || cluster.read("log").ends_with("warned\n"));
    cluster.agents[0].start();
    cluster.cli.ok(&format!("exec {id} true"));
    cluster.write("go", "");
    cluster.cli.await_state(id, "completed");
    assert_eq!(cluster.read("log"), "began\nwarned\n");
}

#[test]
fn each_task_of_an_array_knows_its_index_and_has_its_own_file() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    let show = "echo $SLURM_ARRAY_JOB_ID $BERTH_ARRAY_INDEX $SLURM_ARRAY_TASK_MIN-$SLURM_ARRAY_TASK_MAX";
    let id = cluster.submit("--array 3,7 -o %A_%a.out", show);
    cluster.cli.ok(&format!("wait {id}"));
    for index in [3, 7] {
        assert_eq!(cluster.read(&format!("{id}_{index}.out")), format!("{id} {index} 3-7\n"));
    }
}

#[test]
fn jobs_inside_a_reservation_share_its_gpu_with_its_own_command_but_not_with_each_other_or_an_outsider() {
    let mut node = RealNode::start(Driver::with_gpus(1), "");
    let cli = node.cluster.cli.clone();
    let reservation = cli.id("alloc -g1 -t1h --wait");
    let own = "echo $MASTER_PORT >port; echo $$ >own; exec sleep 600";
    let _command = cli.spawn("exec", &format!("exec {reservation} sh -c '{own}'"));
    eventually("the reservation's command runs", || node.cluster.read("own").ends_with('\n'));
    let own = node.cluster.read("own").trim().parse().unwrap();
    node.change_driver(|driver| driver.gpus[0].compute = vec![own]);

    let (cluster, inside) = (&node.cluster, format!("--in {reservation} -g1 -t5"));
    assert_ne!(cli.ok(&format!("run {inside} printenv MASTER_PORT")), cluster.read("port"));
    let first = cluster.start_job(&inside, "first", 0);
    let sibling = cluster.submit(&inside, "test -e first.go && touch sibling");
    let outsider = cluster.submit("-g1 -t5", "test -e sibling && ! kill -0 $(cat own)");
    cluster.write("first.go", "");
    for id in [first, sibling] {
        assert_eq!(cli.await_state(id, "completed")["attempt"], 1);
    }
    assert_eq!(cli.show(outsider)["state"], "booked");
    node.change_driver(|driver| driver.gpus[0].compute.clear());
    cli.ok(&format!("release {reservation}"));
    cli.await_state(outsider, "completed");
}
