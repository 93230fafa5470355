//! The warning before a deadline.

use std::fs;

use berth_proto::v1;
use nix::sys::signal::SIGUSR1;

use super::eventually;
use super::test_node::Bench;

fn listener(name: &str) -> String {
    format!("trap 'echo {name} >> warned' USR1; echo $$ > {name}; while :; do sleep 0.01; done")
}

#[test]
fn a_warning_reaches_the_script_or_its_steps_once_and_again_after_an_extension() {
    let mut bench = Bench::new();
    let mut job = bench.batch(&format!("#!/bin/sh\n{}", listener("script")));
    job.steps.push(bench.step(1, &["sh", "-c", &listener("step")]));
    bench.order(Some(&job));
    let _running = (bench.pid("script"), bench.pid("step"));
    let warned = bench.path("warned");
    let await_log = |expected: &str| eventually(|| fs::read_to_string(&warned).ok().filter(|log| log == expected));
    let warning = |script_only| Some(v1::Warning { signal: SIGUSR1 as u32, lead_ms: 700_000, script_only });

    job.warning = warning(true);
    bench.order(Some(&job));
    await_log("script\n");
    bench.stop_agent();
    bench.start_agent();
    job.warning = warning(false);
    bench.order(Some(&job));
    await_log("script\nstep\n");
    bench.order(Some(&v1::Assignment { remaining_ms: 708_000, ..job }));
    await_log("script\nstep\nstep\n");
}
