//! Rolling upgrades. A controller held to version 1 answers as a release that knows no later one.

use serde_json::{Value, json};

use crate::harness::{Cluster, eventually, fleet};

const HELD: &str = "highest_cluster_version = 1";

fn followed(cluster: &Cluster) -> Value {
    let status = cluster.cli.json("cluster status --timeout 60");
    status["members"].as_array().unwrap().iter().map(|member| member["follows_version"].clone()).collect()
}

#[test]
fn the_version_rises_only_when_every_member_is_seen_to_follow() {
    let mut cluster = Cluster::tuned(3, &fleet(1, 0), HELD);
    let job = cluster.start_job("", "job", 0);
    let version = |cluster: &Cluster| cluster.cli.json("cluster status --timeout 60")["cluster_version"].clone();
    // This tries to raise the version first, so its refusal is no matter of timing.
    let stays = |cluster: &Cluster| {
        cluster.cli.refuses("cert entrust --timeout 60", 1, "needs cluster version 2");
        assert_eq!(version(cluster), 1);
    };
    for (member, then) in [(0, json!([2, 1, 1])), (1, json!([2, 2, 1]))] {
        cluster.controllers[member].terminate();
        cluster.edit(&format!("ctl{}.toml", member + 1), HELD, "");
        cluster.controllers[member].start();
        eventually("it reports its version", || followed(&cluster) == then);
        stays(&cluster);
    }
    assert!(
        cluster
            .cli
            .ok("doctor --config client.toml")
            .contains(&format!("{} keeps the cluster at version 1", cluster.address(2)))
    );
    cluster.controllers[2].terminate();
    stays(&cluster);

    cluster.edit("ctl3.toml", HELD, "");
    cluster.controllers[2].start();
    eventually("the version rises", || version(&cluster) == 2);
    cluster.cli.ok("cert entrust --timeout 60");
    cluster.write("job.go", "");
    assert_eq!(cluster.cli.await_state(job, "completed")["attempt"], 1);

    cluster.add_controller().start();
    cluster.cli.refuses(&format!("cluster add {} --timeout 60", cluster.address(3)), 1, "upgrade it");
}
