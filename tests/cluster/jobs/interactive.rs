//! A running command's input, terminal, signals and output files, and attaching to it again.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::{Child, Stdio};
use std::thread;

use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Cli, Cluster, CommandOutput, eventually, fleet};
use crate::support::terminal::Terminal;

fn spawn_piped(cli: &Cli, line: &str) -> Child {
    cli.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn run_with_input(cli: &Cli, line: &str, input: Vec<u8>) -> CommandOutput {
    let mut child = spawn_piped(cli, line);
    let mut stdin = child.stdin.take().unwrap();
    thread::spawn(move || stdin.write_all(&input));
    CommandOutput::new(child.wait_with_output().unwrap())
}

#[test]
fn input_reaches_every_task_or_the_first_or_none_and_a_task_need_not_read_it() {
    let cluster = Cluster::start(1, &fleet(2, 0));
    let count = |flags: &str| {
        let output = run_with_input(
            &cluster.cli,
            &format!("run -N2 -n3 {flags} sh -c 'echo $BERTH_RANK:$(wc -c)'"),
            vec![b'x'; 3_000_000],
        );
        let mut lines: Vec<_> = output.stdout.lines().collect();
        lines.sort();
        lines.join(" ") + &output.stderr
    };
    assert_eq!(count(""), "0:3000000 1:3000000 2:3000000");
    assert_eq!(count("-i 0"), "0:3000000 1:0 2:0");
    assert_eq!(count("--input none"), "0:0 1:0 2:0");
    let unread = run_with_input(&cluster.cli, "run head -c 2", vec![b'x'; 30_000_000]);
    assert_eq!((unread.status, unread.stdout + &unread.stderr), (Some(0), "xx".into()));
    // The task closes its input and keeps running, so the next write to it is sure to meet a broken pipe. The task's
    // own pipeline must still end by SIGPIPE.
    let closed = run_with_input(
        &cluster.cli,
        "run sh -c 'head -c 1; exec <&-; sleep 1; yes | head -c 1'",
        vec![b'x'; 3_000_000],
    );
    assert_eq!((closed.status, closed.stdout + &closed.stderr), (Some(0), "xy".into()));
    assert_eq!(
        run_with_input(&cluster.cli, "run --pty wc -c", b"ab\nc".into()).stdout.trim().chars().last(),
        Some('4')
    );
    cluster.cli.refuses("run -i 3 true", 2, "all, 0 or none");
    cluster.cli.refuses("submit --pty --wrap true", 1, "--pty is refused");
}

#[test]
fn input_and_output_lose_and_repeat_nothing_when_the_agent_and_the_leader_are_killed() {
    let mut cluster = Cluster::start(3, &fleet(1, 0));
    let mut run = spawn_piped(&cluster.cli, "run tee copy");
    let (mut stdin, mut expected) = (run.stdin.take().unwrap(), String::new());
    let mut follower = None;
    for round in 0..3 {
        let lines: String = (0..500).map(|line| format!("{round} {line}\n")).collect();
        lines.as_bytes().chunks(100).for_each(|piece| stdin.write_all(piece).unwrap());
        expected += &lines;
        eventually("some of it has arrived", || cluster.read("copy").contains(&format!("\n{round} 1\n")));
        follower.get_or_insert_with(|| spawn_piped(&cluster.cli, "logs -f 1"));
        let leader = cluster.leader();
        let victim = if round == 1 { &mut cluster.controllers[leader] } else { &mut cluster.agents[0] };
        victim.kill();
        stdin.write_all(b"meanwhile\n").unwrap();
        expected += "meanwhile\n";
        victim.start();
    }
    drop(stdin);
    for child in [run, follower.unwrap()] {
        let output = CommandOutput::new(child.wait_with_output().unwrap());
        assert!(output.status == Some(0) && output.stdout == expected, "{output:?}");
    }
}

#[test]
fn a_terminal_has_its_size_its_signals_and_its_status_and_can_be_left_and_taken_up_again() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let mut terminal = Terminal::open(&cluster.cli, "run -g1 --pty bash --norc");
    terminal.type_and_expect("stty size\r", "30 100");
    terminal.type_and_expect("sh -c 'trap \"stty size\" WINCH; echo $((6*7)); while :; do sleep 0.1; done'\r", "42\r");
    // SAFETY: this request reads a `Winsize`.
    unsafe { libc::ioctl(terminal.master.as_raw_fd(), libc::TIOCSWINSZ, &Terminal::size(50, 132)) };
    terminal.type_and_expect("", "50 132");
    terminal.type_and_expect("\x03", "^C");
    terminal.type_and_expect("echo status $?; kept=$((5*5))\r", "status 130");
    terminal.type_and_expect("~.", "`berth attach 1` goes back");
    assert_eq!((terminal.status(), terminal.is_raw()), (Some(0), false));

    cluster.cli_as("operator", "someone-else").refuses("attach 1", 125, "belongs to");
    let mut again = Terminal::open(&cluster.cli, "attach 1");
    again.type_and_expect("echo kept $kept; exit 7\r", "kept 25");
    assert!(again.screen.contains("status 130") && again.status() == Some(7));
}

#[test]
fn signals_reach_every_task_past_input_that_none_reads() {
    let cluster = Cluster::start(1, &fleet(2, 0));
    let id = cluster.cli.id("alloc -N2 --wait");
    let script = "trap \"echo got; exit 0\" USR1; touch $BERTH_NODE.ready; while :; do sleep 0.1; done";
    let mut exec = spawn_piped(&cluster.cli, &format!("exec {id} -N2 sh -c '{script}'"));
    let mut stdin = exec.stdin.take().unwrap();
    // This is more than the pipes on the way hold, so once it is written, `exec` is ready to forward signals.
    stdin.write_all(&[0; 200_000]).unwrap();
    thread::spawn(move || stdin.write_all(&vec![0; 30_000_000]));
    eventually("both listen", || ["n1.ready", "n2.ready"].iter().all(|file| cluster.path(file).exists()));
    kill(Pid::from_raw(exec.id() as i32), Signal::SIGUSR1).unwrap();
    assert_eq!(CommandOutput::new(exec.wait_with_output().unwrap()).stdout, "got\ngot\n");
}

#[test]
fn output_goes_to_a_file_for_each_task_or_to_one_for_all() {
    let cluster = Cluster::start(1, &fleet(2, 0));
    let both = "sh -c 'echo out $BERTH_RANK; echo err >&2'";
    cluster.write("fit-1.err", "an older job's errors\n");
    assert_eq!(cluster.cli.ok(&format!("run -N2 -n3 -J fit -o %x-%J-%N-%n-%2t.out -e %x-%j.err {both}")), "");
    let files = ["fit-1.0-n1-0-00.out", "fit-1.0-n2-1-02.out", "fit-1.err"].map(|file| cluster.read(file));
    assert_eq!(files, ["out 0\n", "out 2\n", "err\nerr\nerr\n"]);
    let id = cluster.submit("-o %s.out", &format!("{} run -o step-%s-%t {both}", crate::harness::berth_binary()));
    cluster.cli.ok(&format!("wait {id}"));
    assert_eq!([cluster.read("step-0-0"), cluster.read("batch.out")], ["out 0\nerr\n", ""]);
    cluster.cli.refuses(&format!("run -o {} sleep 600", "x".repeat(300)), 125, "File name too long");
    cluster.cli.await_state(3, "cancelled");
}

#[test]
fn tasks_meet_at_their_first_node_on_a_port_that_no_other_job_there_has() {
    let cluster = Cluster::start(1, &fleet(2, 0));
    let print = "sh -c 'echo $MASTER_ADDR $MASTER_PORT'";
    let places = [(); 2].map(|()| cluster.cli.ok(&format!("exec {} -N2 {print}", cluster.cli.id("alloc -N2 --wait"))));
    for place in &places {
        let [first, second] = place.lines().collect::<Vec<_>>()[..] else { panic!("{place}") };
        assert!(first == second && first.starts_with("127."), "{place}");
    }
    assert_ne!(places[0], places[1]);
    let port = |inherited: &str| {
        let mut run = cluster.cli.command("run printenv MASTER_PORT");
        CommandOutput::new(run.env("MASTER_PORT", "1234").env("BERTH_MASTER_PORT", inherited).output().unwrap()).stdout
    };
    assert!(port("1") == "1234\n" && port("1234") != "1234\n");
}

#[test]
fn a_flood_that_nobody_reads_holds_up_no_other_job() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let mut flood = spawn_piped(&cluster.cli, "run -c1 yes");
    let spooled = || {
        std::process::Command::new("du").arg("-sm").arg(cluster.path("n1")).output().map(CommandOutput::new).unwrap()
    };
    let mib = || spooled().stdout.split('\t').next().unwrap().parse::<u64>().unwrap();
    eventually("the spool is full", || mib() >= 64);
    assert_eq!(cluster.cli.ok("run echo here"), "here\n");
    cluster.cli.ok("alloc -g1 -c1");
    eventually("a reservation in which nothing runs is idle", || cluster.cli.rows("gpus --idle").len() == 1);
    assert!(mib() < 140);
    cluster.cli.ok("cancel 1");
    cluster.cli.await_state(1, "cancelled");
    flood.kill().and_then(|()| flood.wait()).unwrap();
}
