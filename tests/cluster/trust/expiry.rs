//! Certificates and CAs that expire.

use berth_client::Credentials;
use berth_client::trust::{self, CertificateSigner, CertificateSpec, LeafCertificate, PrivateKey};
use berth_ledger::{Span, Time};

use crate::harness::{Cluster, current_user, eventually, http};

fn signer(cluster: &Cluster) -> CertificateSigner {
    CertificateSigner::new(&cluster.read("certs/ca.pem"), PrivateKey::from_pem(&cluster.read("certs/ca.key")).unwrap())
        .unwrap()
}

/// Replaces the certificate that a join wrote with one that has expired.
fn expire(cluster: &Cluster, folder: &str) {
    let LeafCertificate { holder, public_key, .. } = cluster.joined_credentials(folder).current().leaf.clone();
    let certificate = signer(cluster).sign(CertificateSpec::new(holder, public_key, Span::ZERO)).unwrap();
    cluster.write(&format!("{folder}/cert.pem"), &certificate);
}

fn expires(credentials: &Credentials) -> Time {
    credentials.current().leaf.expires
}

#[test]
fn whoever_has_an_expired_certificate_uses_a_new_token() {
    let mut cluster = Cluster::start_entrusted(1);
    cluster.join_agent(&cluster.token(""), "n1");
    let job = cluster.start_job("", "job", 0);
    for flags in ["", "--name n1"] {
        cluster.agents.clear();
        expire(&cluster, "n1/tls");
        cluster.cli.refuses(&Cluster::agent_command("hunter2", "n1", "n1"), 2, "not a join token");
        cluster.join_agent(&cluster.token(flags), "n1");
        eventually("it has a new certificate", || {
            expires(&cluster.joined_credentials("n1/tls")) > trust::now() + Span::from_days(1)
        });
    }
    cluster.write("job.go", "");
    assert_eq!(cluster.cli.await_state(job, "completed")["attempt"], 1);

    let listen = format!("--listen {}", cluster.address(1));
    for (role, command, ready) in [
        ("login", "login-node --socket login.sock", "serves its users"),
        ("controller", &format!("controller {listen}"), "listens"),
    ] {
        let (token, tls) = (|| cluster.token(&format!("--role {role} --name host")), format!("{role}/tls"));
        cluster.cli.ok(&format!("cert join {} --out {tls}", token()));
        expire(&cluster, &tls);
        let daemon = cluster.cli.spawn(role, &format!("{command} --data {role} --join {} --timeout 60", token()));
        eventually("it starts", || daemon.log().contains(ready));
        assert!(expires(&cluster.joined_credentials(&tls)) > trust::now());
    }
    cluster.join_person("user", "ana");
    expire(&cluster, "user-ana");
    cluster.join_person("user", "ana").ok("list");
}

#[test]
fn a_node_that_a_rotation_locked_out_uses_a_new_token() {
    let mut cluster = Cluster::start_entrusted(1);
    cluster.join_agent(&cluster.token(""), "n1");
    cluster.agents.clear();
    cluster.cli.ok("cert init --dir new");
    cluster.cli.ok("cert rotate --dir new --timeout 60");
    cluster.cli.ok("cert rotate --finish --force --timeout 60");
    cluster.join_agent(&cluster.token(""), "n1");
    assert_eq!(cluster.cli.ok("run echo back"), "back\n");
}

#[test]
fn no_certificate_outlives_its_ca_and_the_cas_end_is_watched() {
    let mut cluster = Cluster::empty();
    std::fs::remove_dir_all(cluster.path("certs")).unwrap();
    let write_ca = |cluster: &Cluster, folder: &str, lifetime| {
        let ca = CertificateSigner::generate(lifetime).unwrap();
        std::fs::create_dir(cluster.path(folder)).unwrap();
        cluster.write(&format!("{folder}/ca.pem"), &ca.ca().pem());
        cluster.write(&format!("{folder}/ca.key"), &ca.key_pem());
        ca.ca().expires
    };
    let end = write_ca(&cluster, "certs", Span::from_days(30));
    let issued = cluster.cli.run(&format!("cert issue --role operator --name {}", current_user()));
    assert!(issued.status == Some(0) && issued.stderr.contains("ends early, with its CA"), "{issued:?}");
    let metrics = format!("{}.1:7401", cluster.network);
    cluster.add_controller().command.args(["--metrics-listen", &metrics]);
    cluster.controllers[0].start();
    cluster.cli.ok("cluster init --timeout 60");
    cluster.cli.ok("cert entrust --timeout 60");
    cluster.join_person("user", "ana").ok("cert renew");
    assert_eq!(
        [cluster.credentials("operator", &current_user()), cluster.joined_credentials("user-ana")]
            .map(|it| expires(&it)),
        [end; 2]
    );

    assert!(cluster.cli.ok("doctor --config client.toml").contains(&format!("expires at {end}")));
    let scrape = http::send(&metrics, "GET /metrics", &[], "").unwrap().text();
    let left = scrape.lines().find_map(|line| line.strip_prefix("berth_ca_left_seconds ")?.parse::<u64>().ok());
    assert_eq!(left.map(|seconds| seconds.div_ceil(86_400)), Some(30), "{scrape}");

    write_ca(&cluster, "ended", Span::ZERO);
    cluster.cli.refuses("cert issue --dir ended --role user --name bo", 2, "the CA expired");
    cluster.write("certs/ca.pem", &(cluster.read("certs/ca.pem") + &cluster.read("ended/ca.pem")));
    let found = cluster.cli.run("doctor --config client.toml");
    assert!(found.status == Some(1) && found.stdout.contains("expired at"), "{found:?}");
}
