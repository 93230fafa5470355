//! The health check of a controller whose scheduler has hung, which the planted fault `StalledScheduler` brings about.

use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::harness::{Cluster, current_user, eventually, fleet};

#[test]
fn the_health_check_fails_when_the_scheduler_stalls_though_queries_answer() {
    let mut cluster = Cluster::start(1, &fleet(1, 0));
    cluster.controllers[0].kill();
    cluster.controllers[0].command.env("BERTH_PLANTED", "StalledScheduler");
    cluster.controllers[0].start();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let health = || {
        runtime.block_on(async {
            let channel = cluster.dial(0, &cluster.credentials("operator", &current_user()));
            Some(HealthClient::new(channel).check(HealthCheckRequest::default()).await.ok()?.get_ref().status())
        })
    };
    eventually("it is healthy", || health() == Some(ServingStatus::Serving));
    assert_eq!(cluster.cli.run("alloc -J stall --timeout 3").status, Some(3));
    eventually("it is not", || health() == Some(ServingStatus::NotServing));
    assert_eq!(cluster.cli.rows("list").len(), 0);
}
