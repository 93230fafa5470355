//! The warning before a deadline.

use std::fs;

use berth_proto::v1;
use nix::sys::signal::SIGUSR1;

use super::eventually;
use super::test_node::TestNode;

fn listener(name: &str) -> String {
    format!("trap 'echo {name} >> warned' USR1; echo $$ > {name}; while :; do sleep 0.01; done")
}

#[test]
fn a_warning_reaches_the_script_or_its_steps_once_and_again_after_an_extension() {
    let mut node = TestNode::new();
    let mut job = node.batch(&format!("#!/bin/sh\n{}", listener("script")));
    job.steps.push(node.step(1, &["sh", "-c", &listener("step")]));
    node.order(Some(&job));
    let _running = (node.pid("script"), node.pid("step"));
    let warned = node.path("warned");
    let await_log = |expected: &str| eventually(|| fs::read_to_string(&warned).ok().filter(|log| log == expected));
    let warning = |script_only| Some(v1::Warning { signal: SIGUSR1 as u32, lead_ms: 700_000, script_only });

    job.warning = warning(true);
    node.order(Some(&job));
    await_log("script\n");
    node.stop_agent();
    node.start_agent();
    job.warning = warning(false);
    node.order(Some(&job));
    await_log("script\nstep\n");
    node.order(Some(&v1::Assignment { remaining_ms: 708_000, ..job }));
    await_log("script\nstep\nstep\n");
}
