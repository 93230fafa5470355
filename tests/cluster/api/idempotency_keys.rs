//! A write that was refused stays refused under its key. A repeated command plays a try that was delayed on its way.

use std::cell::RefCell;

use berth_client::CallError;
use berth_proto::refusal::Reason;
use tonic::{Response, Status};

use crate::harness::{Cluster, Daemon, fleet};

const STILL_REFUSED: &str = "use a new key";

#[test]
fn a_refusal_stands_under_its_key_when_its_cause_is_gone_and_the_controller_has_restarted() {
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    let cli = cluster.cli.clone();
    let blocker = cli.id("alloc -g1 -t1h --at 2035-01-01T09:00:00Z");
    let (next, ended) = (blocker + 2, cluster.submit("", "test -e ran && sleep 600; touch ran"));
    cli.await_state(ended, "completed");
    let refused = [
        ("alloc -g1 -t1h --at 2035-01-01T09:00:00Z --key window".to_owned(), "in the way"),
        (format!("submit -d afterany:{next} --wrap true --key dependent"), "never existed"),
        (format!("cancel {next} --key cancel"), "allocation 3"),
        (format!("requeue {next} --key requeue"), "allocation 3"),
        ("node remove n1 --key remove".to_owned(), "is connected"),
    ];
    // A retry is told the cause for as long as that cause holds.
    for (line, cause) in refused.iter().chain(&refused) {
        cli.refuses(line, 1, cause);
    }
    // Cancelling an ended job is not an error, but a retry of it must not cancel the job's next run.
    let too_late = format!("cancel {ended} --key late");
    cli.ok(&too_late);

    cli.ok(&format!("cancel {blocker}"));
    assert_eq!(cluster.start_job("-c1", "job", 0), next);
    cli.ok(&format!("requeue {ended}"));
    cluster.agents[0].kill();
    cluster.controllers.iter_mut().for_each(Daemon::kill);
    cluster.controllers.iter_mut().for_each(Daemon::start);
    let before = cli.ok("list --all --json --timeout 60").matches("\"id\"").count();
    for line in refused.iter().map(|(line, _)| line).chain([&too_late]) {
        cli.refuses(line, 1, STILL_REFUSED);
    }
    assert_eq!(cli.ok("list --all --json").matches("\"id\"").count(), before);
    assert_eq!((&cli.show(next)["state"], cli.rows("nodes").len()), (&"running".into(), 1));
    assert!(!cli.ok("actions").contains("remove"));

    // The key can still be used for a corrected request.
    cli.ok("alloc -g1 -t2h --at 2035-01-01T09:00:00Z --key window");
}

#[tokio::test]
async fn a_limit_refuses_a_first_try_and_does_not_answer_for_an_earlier_one() {
    let mut cluster = Cluster::empty();
    cluster.add_controller();
    let (client, over_limit) = (cluster.client(), || Err(Reason::OverLimit.status("too many calls")));
    let call = async |answers: Vec<Result<Response<()>, Status>>| {
        let answers = RefCell::new(answers.into_iter());
        client.allocations(|_| std::future::ready(answers.borrow_mut().next().unwrap())).await
    };
    assert!(matches!(call(vec![over_limit()]).await, Err(CallError::Refused(_))));
    call(vec![Err(Status::unavailable("no leader")), over_limit(), Ok(Response::new(()))]).await.unwrap();
}
