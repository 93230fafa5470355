//! No message between daemons is too large to deliver, and no reason quotes what a job runs.

use std::time::Duration;

use berth_proto::v1::{self, agents_client::AgentsClient, attempt_report::StepReport, ending::Cause};
use futures::stream;
use prost::Message;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::harness::{Cluster, current_user, eventually, fleet, wait_for};

#[test]
fn a_script_with_a_huge_first_line_fails_alone_with_a_short_reason() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    cluster.write("huge.sh", &format!("#!/{}\n", "\u{1}".repeat(900_000)));
    let id = cluster.cli.id("submit -o log huge.sh");
    let reason = cluster.cli.await_state(id, "failed")["reason"].as_str().unwrap().to_owned();
    assert!(reason.starts_with("on n1: its script's interpreter could not be run") && reason.len() < 200, "{reason}");
    assert!(cluster.read("log").contains("cannot run") && cluster.read("log").len() < 2000);
    cluster.cli.ok("run true");
}

#[test]
fn only_the_owner_sees_the_command_that_could_not_be_run() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    let other = cluster.cli_as("user", "bo");
    for (command, missing) in [
        ("HF_TOKEN=secret no-python x.py", "no-python"),
        ("'python x.py --token secret'", "python x.py --token secret"),
        ("KEY=a/secret no-python", "no-python"),
    ] {
        cluster.cli.refuses(&format!("run {command}"), 127, &format!("cannot run {missing:?}"));
    }
    cluster.write("job.sh", "#!/secret/python\n");
    cluster.cli.await_state(cluster.cli.id("submit -o log job.sh"), "failed");
    assert_eq!(cluster.read("log"), "berth: error: on n1: cannot run \"/secret/python\": command not found\n");
    assert_eq!(other.show(1)["reason"], "on n1: its command was not found");
    assert_eq!(other.show(4)["reason"], "on n1: its script's interpreter was not found");
    for id in 1..=4 {
        assert!(!other.show(id).to_string().contains("secret"), "{}", other.show(id));
    }
}

fn first_releases_ending() -> v1::Ending {
    let detail = format!("cannot run \"/secret{}\": File name too long", "\\u{1}".repeat(900_000));
    v1::Ending { cause: Cause::BadWork.into(), detail, ..Default::default() }
}

#[test]
fn a_huge_reason_that_an_older_agent_stored_is_delivered() {
    let mut cluster = Cluster::start(1, &fleet(1, 0));
    let id = cluster.start_job("", "job", 0);
    cluster.agents[0].kill();
    cluster.write("job.go", "");
    let folder = std::fs::read_dir(cluster.path("n1/attempts")).unwrap().map(|entry| entry.unwrap().path());
    let folder = folder.into_iter().find(|path| path.is_dir()).unwrap();
    eventually("the job has ended", || folder.join("finished").exists());
    std::fs::write(folder.join("0.ending"), first_releases_ending().encode_to_vec()).unwrap();
    cluster.agents[0].start();
    assert_eq!(cluster.cli.await_state(id, "failed")["reason"], "on n1: its command could not be run");
}

/// Lets the test play the agent of node `n1`.
struct StandInAgent {
    report: watch::Sender<v1::Report>,
    orders: watch::Receiver<v1::Orders>,
    _runtime: Runtime,
}

impl StandInAgent {
    fn connect(cluster: &Cluster) -> Self {
        cluster.cli.ok("cert issue --role agent --name n1");
        let spec = berth_formats::fleet::parse(&fleet(1, 0)).unwrap().nodes().next().unwrap();
        let hardware = Some((&spec).into());
        let inventory = v1::Inventory { machine: "m".into(), incarnation: 1, hardware, ..Default::default() };
        let ((report, reported), (ordered, orders)) =
            (watch::channel(v1::Report::default()), watch::channel(v1::Orders::default()));
        let heartbeats = stream::unfold((1, reported), move |(sequence, mut reported)| {
            let inventory = (sequence == 1).then(|| inventory.clone());
            async move {
                tokio::time::sleep(Duration::from_millis(100)).await;
                let is_news = sequence == 1 || reported.has_changed().ok()?;
                let report = is_news.then(|| reported.borrow_and_update().clone());
                Some((v1::Heartbeat { sequence, inventory, report, ..Default::default() }, (sequence + 1, reported)))
            }
        });
        let (credentials, address) = (cluster.credentials("agent", "n1"), cluster.address(0).parse().unwrap());
        let runtime = Runtime::new().unwrap();
        runtime.spawn(async move {
            // It reads no more than gRPC's usual 4 MiB.
            let mut client = AgentsClient::new(credentials.channel(&address));
            let mut replies = client.session(heartbeats).await.unwrap().into_inner();
            while let Ok(Some(reply)) = replies.message().await {
                reply.orders.into_iter().for_each(|orders| _ = ordered.send(orders));
            }
        });
        cluster.await_node("n1", "up");
        Self { report, orders, _runtime: runtime }
    }

    fn await_assignment(&self, id: u64) -> v1::Assignment {
        let is_it = |assignment: &&v1::Assignment| assignment.id.unwrap().allocation == id;
        wait_for("it is ordered", || self.orders.borrow().assignments.iter().find(is_it).cloned())
    }
}

#[test]
fn a_huge_reason_from_an_older_agent_is_taken_and_not_shown() {
    let cluster = Cluster::start(1, "");
    let agent = StandInAgent::connect(&cluster);
    let id = cluster.submit("", "true");
    let steps = vec![StepReport { number: 0, ending: Some(first_releases_ending()) }];
    let attempt = v1::AttemptReport { id: agent.await_assignment(id).id, steps, released: true, ..Default::default() };
    agent.report.send_modify(|report| report.attempts.push(attempt));
    assert_eq!(cluster.cli.await_state(id, "failed")["reason"], "on n1: its command could not be run");
}

#[test]
fn one_users_large_scripts_leave_room_in_the_orders_for_anothers_job() {
    let cluster = Cluster::start(1, "");
    let agent = StandInAgent::connect(&cluster);
    cluster.write("large.sh", &format!("#!/bin/sh\n{}", "# padding\n".repeat(100_000)));
    let large: Vec<_> = (0..7).map(|_| cluster.cli.id("submit -c1 --mem 1 large.sh")).collect();
    let late = cluster.cli_as("user", "bo").id("submit -c1 --mem 1 --wrap true");
    assert!(agent.await_assignment(late).steps[0].work.is_some());

    let waiting = agent.await_assignment(large[6]);
    assert_eq!((waiting.user, waiting.steps), (current_user(), vec![v1::StepOrder::default()]));
    for id in large {
        let sent =
            wait_for("its turn comes", || Some(agent.await_assignment(id)).filter(|it| it.steps[0].work.is_some()));
        let attempt = v1::AttemptReport { id: sent.id, steps: vec![StepReport::default()], ..Default::default() };
        agent.report.send_modify(|report| report.attempts.push(attempt));
    }
}
