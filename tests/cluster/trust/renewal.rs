//! Certificates that change under running daemons.

use std::fs;

use berth_client::trust;
use berth_proto::refusal::Reason;
use tokio::runtime::Runtime;
use tonic::Request;

use super::raw_grpc;
use crate::harness::{Cluster, eventually};

#[test]
fn an_agent_and_a_user_outlive_their_first_certificates_and_an_idle_user_does_not() {
    let mut cluster = Cluster::start_entrusted(1);
    cluster.cli.refuses("cert entrust --lifetime 1s", 2, "10 seconds");
    cluster.cli.ok("cert entrust --lifetime 20s");
    cluster.join_agent(&cluster.token(""), "n1");
    let (busy, idle) = (cluster.join_person("user", "ana"), cluster.join_person("user", "bo"));
    let job = cluster.start_job("", "job", 7);
    let expires = cluster.joined_credentials("user-bo").current().leaf.expires;
    eventually("the first certificates have expired", || {
        busy.ok("list");
        trust::now() > expires + berth_ledger::Span::from_secs(1)
    });
    cluster.write("job.go", "");
    assert_eq!(cluster.cli.await_state(job, "failed")["exit_code"], 7);
    assert!(cluster.joined_credentials("n1/tls").current().leaf.expires > expires);
    idle.refuses("list", 1, "expired");
}

#[test]
fn renewing_by_hand_keeps_the_key_and_the_name() {
    let cluster = Cluster::start_entrusted(1);
    let ana = cluster.join_person("user", "ana");
    let before = [cluster.read("user-ana/cert.pem"), cluster.read("user-ana/key.pem")];
    assert!(ana.ok("cert renew").contains("user ana"));
    assert_ne!(cluster.read("user-ana/cert.pem"), before[0]);
    assert_eq!(cluster.read("user-ana/key.pem"), before[1]);
    ana.ok("list");
}

#[test]
fn a_controller_takes_up_replaced_files_and_keeps_the_old_ones_if_the_new_are_bad() {
    let cluster = Cluster::start(1, "");
    let runtime = Runtime::new().unwrap();
    let serves_the_new_name = || {
        let call = async {
            let channel = raw_grpc::dial_without_certificate(&cluster, 0, "new.example");
            raw_grpc::call(channel, "/berth.v1.Cluster/Status", Request::new(futures::stream::empty())).await
        };
        Reason::BadCertificate.matches(&runtime.block_on(call).unwrap_err())
    };
    assert!(!serves_the_new_name());
    cluster.write("certs/controller-ctl1.pem", "half a file");
    eventually("it complains", || cluster.controllers[0].log().contains("stays in use"));
    cluster.cli.ok("list");

    cluster.cli.ok("cert issue --role controller --name ctl1 --host new.example --out new");
    for file in ["controller-ctl1.key", "controller-ctl1.pem"] {
        fs::rename(cluster.path("new").join(file), cluster.path("certs").join(file)).unwrap();
    }
    eventually("it shows the new certificate", serves_the_new_name);
    cluster.cli.ok("list");
}
