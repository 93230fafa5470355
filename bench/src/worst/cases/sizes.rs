//! Requests that are large in themselves.

use berth_harness::Daemon;
use berth_proto::v1::cluster_client::ClusterClient;
use berth_proto::{MAX_REPLY_BYTES, MAX_WORK_BYTES, v1};
use futures::future::join_all;

use super::{Case, LIKE, case};
use crate::load::{block_on, new_key};
use crate::requests;
use crate::worst::stage::Stage;

/// Nearly as much as one job or step may have, and hard to compress.
fn longest_text() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(MAX_WORK_BYTES - 4096).collect()
}

/// Starts steps all at once, each on every node of the allocation.
fn start_steps(s: &Stage, id: u64, nodes: u32) {
    let stub = s.connect();
    let start = async |number: usize| {
        let arguments = vec!["true".into(), longest_text()[..MAX_WORK_BYTES / 16].into()];
        let (key, work) = (new_key(), Some(v1::Work { arguments, directory: "/".into(), ..Default::default() }));
        if number.is_multiple_of(2) {
            stub.clone().exec(v1::ExecRequest { key, id, work, nodes: Some(nodes), ..Default::default() }).await
        } else {
            let inherit = Some(v1::exec_inherited_request::Inherit::LikeRun(v1::Resources::default()));
            stub.clone().exec_inherited(v1::ExecInheritedRequest { key, id, work, inherit }).await
        }
    };
    block_on(join_all((0..s.n).map(start))).into_iter().for_each(|step| _ = step.unwrap());
}

fn set_and_get_pools(s: &Stage) {
    let vertex = |path: String, kind: &str, id| {
        let name = path.rsplit('/').next().unwrap().into();
        v1::graph::Vertex { path, r#type: kind.into(), name, id, serial: id, size: 1, ..Default::default() }
    };
    let pools = (1..=s.n as i64).map(|id| vertex(format!("/cluster0/ssd{id}"), "ssd", id));
    let graph =
        Some(v1::Graph { vertices: [vertex("/cluster0".into(), "cluster", 0)].into_iter().chain(pools).collect() });
    let channel = requests::open_channel(&s.cluster, s.cluster.leader(), &requests::operator(&s.cluster));
    let mut stub = ClusterClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES);
    block_on(stub.set_graph(v1::SetGraphRequest { key: new_key(), graph })).unwrap();
    block_on(stub.get_graph(v1::GetGraphRequest::default())).unwrap();
}

fn wipe(controller: &mut Daemon) {
    std::fs::remove_dir_all(&controller.data).unwrap();
    controller.start();
}

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("wide", "Create Get Extend Requeue ListNodes Session", (1000, "nodes, all in one job"), LIKE, |s| {
        s.nodes(s.n);
        let job = format!("-N{} --exclusive --ntasks-per-node 64 -t 1h", s.n);
        let id = s.grows("submit it", |s| s.id(&format!("submit {job} --wrap true")));
        s.grows("an array of such jobs", |s| s.id(&format!("submit {job} -a 1-64 --wrap true")));
        s.grows("when", |s| s.user(&format!("when {job}")));
        s.grows("show each task", |s| {
            block_on(s.connect().get(v1::GetRequest { id, with_tasks: true, ..Default::default() })).unwrap();
        });
        s.grows("list the GPUs", |s| s.user("gpus"));
        s.grows("a takeover", |s| s.operator("cluster transfer"));
        s.grows("requeue it", |s| s.user(&format!("requeue {id}")));
    }),
    case("steps", "Exec ExecInherited", (250, "steps of 64 KiB on 16 nodes"), LIKE, |s| {
        s.nodes(16);
        let reservation = s.id("alloc -N16 --exclusive -t 1h --wait");
        s.grows("start them", |s| start_steps(s, reservation, 16));
        s.grows("release the reservation", |s| s.user(&format!("release {reservation}")));
    }),
    case("scripts", "Create Backup Restore", (300, "scripts of 1 MiB"), LIKE, |s| {
        s.nodes(4);
        let (mut stub, text) = (s.connect(), longest_text());
        s.grows("submit them", |s| for number in 0..s.n {
            let script = format!("#!/bin/sh\n# {number} {text}\n");
            s.submit_with(&mut stub, 1, "-H", |_, job| job.work.as_mut().unwrap().script = script.clone().into());
        });
        s.grows("back up", |s| s.operator("cluster backup all.backup"));
        s.cluster.controllers.iter_mut().for_each(Daemon::kill);
        s.cluster.controllers.iter_mut().for_each(wipe);
        s.grows_alone("restore", |s| _ = s.operator("cluster restore all.backup"));
    }),
    case("policy", "SetPolicy GetPolicy", (20_000, "users and accounts in the policy"), LIKE, |s| {
        s.nodes(4);
        let entry = |at| format!("[policy.accounts.a{at}]\nusers = ['u{at}']\n[policy.users.u{at}]\nshares = 2\n");
        let file = String::from_iter((0..s.n).map(entry)) + "[policy.accounts.open]\n";
        s.grows("apply it", |s| s.policy(&file));
        s.grows("show it", |s| s.user("policy show"));
        s.stays("submit a job", |s, _| _ = s.user("submit -A open --wrap true"));
    }),
    case("graph", "SetGraph GetGraph", (50_000, "pools"), LIKE, |s| {
        s.nodes(4);
        s.grows("set and get the graph", |s| set_and_get_pools(s));
        s.stays("submit a job", |s, _| _ = s.user("submit --wrap true"));
    }),
    case("tokens", "CreateToken GetTrust ListActions", (20_000, "names in each of 20 tokens"), LIKE, |s| {
        s.nodes(4);
        s.operator("cert entrust");
        s.grows("make them", |s| (0..20).for_each(|_| _ = s.operator(&format!("token --name n[1-{}]", s.n))));
        s.grows("list them, and the actions", |s| ["token list", "actions"].map(|line| s.operator(line)));
    }),
];
