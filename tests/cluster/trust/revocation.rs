//! Revoked certificates, and the streams that they had open.

use std::fs;

use berth_proto::v1;
use berth_proto::v1::allocations_client::AllocationsClient;
use tokio::runtime::Runtime;

use crate::harness::{Cluster, WAIT_TIMEOUT, eventually, wait_for};

#[test]
fn a_revocation_ends_streams_at_every_controller_and_outlasts_restarts() {
    let (mut cluster, runtime) = (Cluster::start_entrusted(3), Runtime::new().unwrap());
    let _inside = runtime.enter();
    let (ana, bo) = (cluster.join_person("user", "ana"), cluster.join_person("user", "bo"));
    let streams = [0, 1, 2].map(|controller| {
        let mut stub = AllocationsClient::new(cluster.dial(controller, &cluster.joined_credentials("user-ana")));
        let stream = wait_for("it watches", || runtime.block_on(stub.watch(v1::WatchRequest::default())).ok());
        let mut stream = stream.into_inner();
        assert!(runtime.block_on(stream.message()).unwrap().is_some());
        (stub, stream)
    });
    let mut command = ana.spawn("watch", "watch");
    ana.ok("cert renew");

    cluster.cli.refuses("cert revoke --role user --name ana", 2, "--why");
    let status = cluster.cli.json("cert revoke --role user --name ana --why 'lost laptop' --timeout 60");
    assert_eq!(status["revocations"][0]["why"], "lost laptop");
    for (_stub, mut stream) in streams {
        assert!(runtime.block_on(tokio::time::timeout(WAIT_TIMEOUT, stream.message())).unwrap().is_err());
    }
    assert_eq!(command.await_exit().code(), Some(1));
    assert!(command.log().contains("were revoked"), "{}", command.log());
    ana.refuses("cert renew", 1, "were revoked");
    bo.ok("list --timeout 60");

    cluster.controllers.iter_mut().for_each(|controller| controller.kill());
    cluster.controllers.iter_mut().for_each(|controller| controller.start());
    bo.ok("list --timeout 60");
    ana.refuses("list --timeout 60", 1, "were revoked");
    fs::rename(cluster.path("user-ana"), cluster.path("lost")).unwrap();
    cluster.join_person("user", "ana").ok("list --timeout 60");
    ana.refuses("list --config lost/client.toml", 1, "were revoked");
}

#[test]
fn a_revoked_agent_loses_its_session_and_returns_only_by_a_token_in_its_name() {
    let mut cluster = Cluster::start_entrusted(1);
    let open = cluster.token("");
    cluster.join_agent(&open, "n1");
    for (name, is_known) in [("n01", false), ("n1", true)] {
        let output = cluster.cli.run(&format!("cert revoke --role agent --name {name} --why stolen"));
        assert_eq!(
            (output.status, output.stderr.contains("has joined or renewed")),
            (Some(0), !is_known),
            "{output:?}"
        );
    }
    eventually("its session has ended", || cluster.cli.rows("nodes")[0]["load"].is_null());
    eventually("it says why", || cluster.agents[0].log().contains("were revoked"));

    cluster.agents.pop();
    for lost in ["client.toml", "cert.pem"] {
        fs::remove_file(cluster.path("n1/tls").join(lost)).unwrap();
    }
    cluster.cli.refuses(&Cluster::agent_command(&open, "n1", "n1"), 1, "used this token");
    cluster.join_agent(&cluster.token("--name n1"), "n1");
    assert_eq!(cluster.cli.ok("run echo back"), "back\n");
}

#[test]
fn revoking_a_login_node_voids_what_it_vouched_for() {
    let cluster = Cluster::start_entrusted(1);
    let (_daemon, user) = cluster.login_node();
    let mut watch = user.spawn("watch", "watch --json");
    user.ok("list");
    cluster.cli.ok("cert revoke --role login --name login1 --why 'broken into'");
    assert_eq!(watch.await_exit().code(), Some(1));
    user.refuses("list", 1, "login login1 were revoked");
}
