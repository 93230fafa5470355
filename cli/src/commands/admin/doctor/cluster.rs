//! Checks that each controller can be reached, and that the group and its nodes are healthy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_cli_common::call;
use berth_cli_common::connection::calls::list_nodes;
use berth_cli_common::connection::session::probe;
use berth_cli_common::text::enum_name;
use berth_client::{Address, Client, Role, describe_status, trust};
use berth_formats::hostlist;
use berth_proto::convert::time;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use berth_proto::v1::node::State;
use futures::future::join_all;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::findings::Findings;
use crate::commands::admin::cert::cluster::ROTATE_AFTER_REMOVAL;
use crate::commands::admin::cluster::{ELECTION_TIMEOUT, status_with_leader};
use crate::output::cluster::member_problem;
use crate::output::count;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// This is half of the skew at which a leader hands over.
const MAX_SKEW_MS: i64 = 5000;
const SET_THE_CLOCK: &str = "run chrony or systemd-timesyncd on the host whose clock is wrong";

/// Probes each controller, and returns a client of those that answer, if any does. `named` are the controllers in the
/// settings. The client's other addresses were learnt from the cluster.
pub async fn check_reach(findings: &mut Findings, client: &Client, named: &[Address]) -> Option<Client> {
    let addresses = client.addresses();
    if addresses.is_empty() {
        findings.fault("reach", "it names no controller", "set `controllers`");
    }
    let answers = join_all(addresses.iter().map(|address| probe(client.credentials(), address, PROBE_TIMEOUT))).await;
    let members = Vec::from_iter(answers.iter().flatten().flatten().cloned());
    let mut answering = Vec::new();
    for (address, answer) in addresses.into_iter().zip(answers) {
        let Err(status) = answer else {
            findings.ok("reach", format!("{address} answers"));
            answering.push(address);
            continue;
        };
        if !members.is_empty() && !members.contains(&address) {
            if named.contains(&address) {
                let found = format!("{address} is not a member's address, and gives: {}", describe_status(&status));
                findings.warn("reach", found, "take this address out of `controllers`");
            }
            continue;
        }
        let cause = describe_status(&status);
        let remedy = match cause.to_lowercase() {
            _ if Reason::BadCertificate.matches(&status) => match client.credentials().identity().role {
                Role::Operator => "get a token from another operator, or use `berth cert issue` with the CA's folder",
                Role::User | Role::Job => "ask an operator for a token, for `berth cert join`",
                _ => "restart it with a new `join`, from `berth token --role ROLE --name NAME`",
            },
            _ if Reason::NotInitialised.matches(&status) => "take this address out of `controllers`",
            cause if cause.contains("expired") || cause.contains("not valid yet") => {
                "check the clock here and there; if both are right, replace the certificate that has expired"
            }
            cause if cause.contains("unknown") || cause.contains("signature") || cause.contains("alert") => {
                "the two sides trust different CAs: compare their ca.pem, or join again with a token"
            }
            cause if cause.contains("lookup") || cause.contains("dns") => "mend the name, or this host's DNS",
            _ => "start that controller, and see that its `listen` and any firewall let this host in",
        };
        findings.fault("reach", format!("{address}: {cause}"), remedy);
    }
    (!answering.is_empty()).then(|| client.with_controllers(&answering))
}

pub async fn check_follows_leader(findings: &mut Findings, client: &Client, controller: &Address) {
    let mut stub = HealthClient::new(client.credentials().channel(controller));
    let answer = tokio::time::timeout(PROBE_TIMEOUT, stub.check(HealthCheckRequest::default())).await;
    if answer.ok().and_then(Result::ok).is_some_and(|answer| answer.get_ref().status() != ServingStatus::Serving) {
        let remedy = "if it is new, `berth cluster init` or `berth cluster add`; or else bring back the other members";
        findings.fault("group", "it follows no leader", remedy);
    }
}

pub async fn check_group(findings: &mut Findings, client: &Client) {
    let before = trust::now();
    let status = match status_with_leader(client, ELECTION_TIMEOUT).await {
        Ok(status) => status,
        Err(error) => return findings.fault("group", error, "give an operator's or a user's certificate"),
    };
    let after = trust::now();
    if status.members.is_empty() {
        return findings.fault("group", "the controllers are in no group", "`berth cluster init`");
    }
    for member in &status.members {
        if let Some((found, remedy)) = member_problem(member) {
            findings.fault("members", found, remedy);
            continue;
        }
        let Some(clock) = member.clock.and_then(|clock| time("clock", clock).ok()) else {
            let remedy = format!(
                "start it, or `berth cluster replace {0}`; if it runs at another address, `berth cluster move {0} NEW`",
                member.address
            );
            findings.fault("members", format!("{} does not answer the others", member.address), remedy);
            continue;
        };
        let skew = clock.millis() - clock.clamp(before, after.max(before)).millis();
        if skew.abs() > MAX_SKEW_MS {
            findings.fault("clock", format!("{} is {:+} s from this host", member.address, skew / 1000), SET_THE_CLOCK);
        }
    }
    if status.time_disputed {
        findings.fault(
            "clock",
            "ledger time is far from the clocks",
            "mend the clocks, or `berth cluster accept-time`",
        );
    }
    let voters = status.members.iter().filter(|member| member.role() != v1::member::Role::Learner).count();
    if voters < 3 || voters % 2 == 0 {
        let found = format!("{} can lose {}", count(voters as u64, "controller"), voters.saturating_sub(1) / 2);
        findings.warn("members", found, "run 3 or 5: `berth cluster add`");
    }
    check_versions(findings, &status);
    if status.leader.is_empty() {
        let most_answer = client.addresses().len() * 2 > voters;
        let remedy = if most_answer || status.members.iter().any(|member| member_problem(member).is_some()) {
            "mend the members above"
        } else {
            "bring back more than half of the members"
        };
        return findings.fault("quorum", "there is no leader", remedy);
    }
    findings.ok("quorum", format!("{} leads", status.leader));
    check_nodes(findings, client).await;
    if client.credentials().identity().role == Role::Operator {
        check_trust(findings, client).await;
    }
}

fn check_versions(findings: &mut Findings, status: &v1::ClusterStatus) {
    let reachable = || status.members.iter().filter(|member| member.reachable);
    let releases =
        BTreeSet::from_iter(reachable().map(|member| member.version.as_str()).chain([env!("CARGO_PKG_VERSION")]));
    if releases.len() > 1 {
        let found = format!("the members and this host run releases {}", Vec::from_iter(releases).join(", "));
        findings.warn("versions", found, "finish the upgrade");
    } else {
        findings.ok("versions", format!("cluster version {}", status.cluster_version));
    }
}

async fn check_nodes(findings: &mut Findings, client: &Client) {
    let nodes = match list_nodes(client, false).await {
        Ok(nodes) => nodes,
        Err(error) => return findings.fault("nodes", error, "try again"),
    };
    let mut troubles = BTreeMap::<(String, &str), Vec<&str>>::new();
    for node in &nodes {
        let Some(hardware) = &node.hardware else { continue };
        let mut add = |trouble: String, remedy| troubles.entry((trouble, remedy)).or_default().push(&hardware.name);
        if matches!(node.state(), State::Silent | State::Dead) {
            add(enum_name(node.state().as_str_name()), "start its agent, and run `berth doctor` there");
        }
        if !node.clash.is_empty() {
            add(
                node.clash.clone(),
                "stop that agent, or empty its data folder and join it under another name; then `berth resume NODE`",
            );
        }
        if !node.fault.is_empty() {
            add(format!("is out of service: {}", node.fault), "mend that, and it returns by itself");
        }
        if !node.driver_fault.is_empty() {
            add(node.driver_fault.clone(), "run `berth doctor` there");
        }
        if !node.unenforced.is_empty() && !hardware.simulated {
            add(format!("does not enforce {}", node.unenforced.join(", ")), "run `berth doctor` there");
        }
        if node.load.as_ref().is_some_and(|load| load.clock_offset_ms.abs() > MAX_SKEW_MS) {
            add("its clock is wrong".to_owned(), SET_THE_CLOCK);
        }
    }
    match nodes.len() {
        0 => findings.warn("nodes", "there is none", "`berth token`, then `berth agent --join TOKEN` on each"),
        all if troubles.is_empty() => findings.ok("nodes", count(all as u64, "node")),
        _ => {}
    }
    for ((trouble, remedy), names) in troubles {
        findings.warn("nodes", format!("{}: {trouble}", hostlist::compress(names)), remedy);
    }
}

async fn check_trust(findings: &mut Findings, client: &Client) {
    match call!(client.trust.get_trust(v1::GetTrustRequest {})) {
        Err(error) => findings.fault("trust", error, "try again"),
        Ok(trust) if !trust.entrusted => {
            let remedy = "`berth cert entrust`, unless the site's CA replaces the files";
            findings.warn("trust", "the controllers cannot sign, so no certificate renews itself", remedy);
        }
        Ok(trust) if trust.rotating => {
            let found = format!("a rotation is under way, with {} behind", count(trust.behind.len() as u64, "holder"));
            findings.warn("trust", found, "`berth cert rotate --finish`");
        }
        Ok(trust) if !trust.former_members.is_empty() => {
            let found = format!("{} left the group with the CA's key on disk", trust.former_members.join(", "));
            findings.warn("trust", found, ROTATE_AFTER_REMOVAL);
        }
        Ok(_) => findings.ok("trust", "certificates renew themselves"),
    }
}
