//! Tokens, and joining with one.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use berth_client::trust::{CaBundle, JoinToken};

use crate::harness::{Cli, Cluster, current_user, eventually};

#[test]
fn one_command_adds_a_node_and_its_restart_needs_no_live_token() {
    let mut cluster = Cluster::start_entrusted(3);
    let token = cluster.token("");
    ["n1", "n2"].into_iter().for_each(|name| cluster.join_agent(&token, name));
    assert_eq!(cluster.cli.ok("run -N2 echo ran"), "ran\nran\n");
    assert_eq!(fs::metadata(cluster.path("n1/tls/key.pem")).unwrap().permissions().mode() & 0o777, 0o600);

    let id = cluster.cli.rows("token list")[0]["id"].as_str().unwrap().to_owned();
    assert!(cluster.cli.rows(&format!("token revoke {id}")).is_empty());
    cluster.cli.refuses(&Cluster::agent_command(&token, "n3", "n3"), 1, "was revoked");
    cluster.agents[0].kill();
    cluster.agents[0].start();
    assert_eq!(cluster.cli.ok("run -w n1 echo again"), "again\n");
}

#[test]
fn a_token_admits_only_whom_it_is_for_and_each_once() {
    let mut cluster = Cluster::start_entrusted(1);
    let (open, named) = (cluster.token(""), cluster.token("--name 'n[1-2]'"));
    cluster.join_agent(&named, "n1");
    let cli = &cluster.cli;
    for (token, name, cause) in [(&open, "n1", "knows agent n1"), (&named, "n1", "already"), (&named, "n3", "not for")]
    {
        cli.refuses(&Cluster::agent_command(token, name, "other"), 1, cause);
    }
    cli.refuses(&format!("controller --join {open} --data other"), 2, "--role controller");
    cli.refuses("token --role operator", 2, "must name its holder");
    cli.refuses("token --role job --name ana", 2, "comes from its agent");
    cli.refuses("token --ttl 8d", 2, "7 days");
    cluster.join_person("user", "ana").refuses("token", 1, "operator");

    let brief = cluster.token("--ttl 1s");
    eventually("it has expired", || cli.rows("token list").len() == 3);
    cli.refuses(&Cluster::agent_command(&brief, "n3", "other"), 1, "expired");
}

#[test]
fn a_join_that_was_cut_short_can_be_repeated() {
    let cluster = Cluster::start_entrusted(1);
    let token = cluster.token("--role user --name ana");
    cluster.cli.ok(&format!("cert join {token}"));
    cluster.cli.refuses(&format!("cert join {token}"), 1, "never overwritten");
    for lost in ["client.toml", "cert.pem"] {
        fs::remove_file(cluster.path(".config/berth").join(lost)).unwrap();
    }
    let wrapped = format!("{}\r\n  {}\n", &token[..70], &token[70..]);
    cluster.cli.ok(&format!("cert join '{wrapped}'"));
    assert!(Cli::in_folder(&cluster.path("")).rows("list").is_empty());
    assert_eq!(cluster.joined_credentials(".config/berth").identity().to_string(), "user ana");
}

#[test]
fn a_token_is_shown_only_to_the_ca_that_it_pins() {
    let (cluster, other) = (Cluster::start_entrusted(1), Cluster::empty());
    let token = cluster.token("");
    let real: JoinToken = token.parse().unwrap();
    let theirs = CaBundle::from_pem(other.read("certs/ca.pem").as_bytes()).unwrap();
    let mispinned = JoinToken::generate(real.role, None, real.controllers, &theirs);
    cluster.cli.refuses(&format!("cert join {mispinned} --name n1 --timeout 3"), 3, "UnknownIssuer");
    cluster.cli.refuses(&format!("cert join {} --name n1", &token[..token.len() - 20]), 2, "cut short");
    cluster.cli.refuses("cert join hunter2", 2, "not a join token");
}

#[test]
fn a_controller_joins_by_token_and_can_then_sign_for_others() {
    let mut cluster = Cluster::start_entrusted(1);
    let (token, address) = (cluster.token("--role controller --name ctl2"), cluster.address(1));
    let line = format!("controller --join {token} --data ctl2 --listen {address} --timeout 60");
    cluster.controllers.push(cluster.cli.spawn("ctl2", &line));
    cluster.cli.ok(&format!("cluster add {address} --timeout 60"));
    cluster.cli = cluster.cli_through(1);
    cluster.cli.ok(&format!("cluster remove {} --timeout 60", cluster.address(0)));
    cluster.controllers[0].kill();
    cluster.join_agent(&cluster.token(""), "n1");
}

#[test]
fn the_sites_ca_is_taken_as_windows_saves_it_and_only_with_its_own_key() {
    let (mut cluster, site) = (Cluster::empty(), Cluster::empty());
    let theirs = site.path("certs").display().to_string();
    cluster.cli.refuses(
        &format!("cert init --dir x --from-cert {theirs}/ca.pem --from-key certs/ca.key"),
        2,
        "not the key",
    );
    for file in ["ca.pem", "ca.key"] {
        cluster
            .write(file, &format!("subject=the site\n\n{}", site.read(&format!("certs/{file}"))).replace('\n', "\r\n"));
    }
    fs::rename(cluster.path("certs"), cluster.path("unused")).unwrap();
    cluster.cli.ok("cert init --from-cert ca.pem --from-key ca.key");
    cluster.cli.ok(&format!("cert issue --role operator --name {}", current_user()));
    assert_eq!(cluster.read("certs/ca.pem"), site.read("certs/ca.pem"));

    cluster.add_controller().start();
    cluster.cli.ok("cluster init --timeout 60");
    cluster.cli.refuses("token", 1, "berth cert entrust");
    cluster.cli.refuses("cert entrust --dir unused", 1, "not the CA that the cluster uses");
    cluster.cli.ok("cert entrust");
    assert!(cluster.join_person("user", "ana").rows("list").is_empty());
}

#[test]
fn a_backup_holds_no_private_key_or_usable_token() {
    let cluster = Cluster::start_entrusted(1);
    let id = cluster.cli.json("token")["id"].as_str().unwrap().to_owned();
    cluster.cli.ok("cluster backup ledger");
    let backup = String::from_utf8_lossy(&fs::read(cluster.path("ledger")).unwrap()).into_owned();
    assert!(!backup.contains("PRIVATE KEY"));
    assert_eq!(backup.matches(&id).count(), 1, "only the record of its making names the token");
}
