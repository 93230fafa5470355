//! Backups and restores of ledgers that are large, slow to copy, or wrong.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use berth_proto::v1::{self, batch_create_response::result::Outcome};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::runtime::Runtime;

use crate::harness::{Cli, Cluster, CommandOutput, Daemon, fleet};
use crate::support::terminal::Terminal;

/// Submits jobs that stay queued, each with 8 KB of environment that does not compress.
fn fill_queue(cluster: &Cluster, jobs: usize) {
    const AT_ONCE: usize = 250;
    cluster.cli.ok("drain n1 --reason queue");
    cluster.set_policy("[policy.bounds]\nscript_mib_per_user = 1000000\n");
    let mut rng = fastrand::Rng::with_seed(1);
    let mut job = |number: usize| {
        let environment = [("NOISE".into(), String::from_iter((0..8192).map(|_| rng.alphanumeric())))].into();
        let work =
            v1::Work { arguments: vec!["true".into()], directory: "/".into(), environment, ..Default::default() };
        v1::CreateRequest { key: number.to_string(), work: Some(work), ..Default::default() }
    };
    Runtime::new().unwrap().block_on(async {
        let client = cluster.client();
        for first in (0..jobs).step_by(AT_ONCE) {
            let batch = &v1::BatchCreateRequest { requests: (first..jobs).take(AT_ONCE).map(&mut job).collect() };
            let answer = client.allocations(|mut stub| async move { stub.batch_create(batch.clone()).await }).await;
            assert!(answer.unwrap().results.iter().all(|it| matches!(it.outcome, Some(Outcome::Allocation(_)))));
        }
    });
}

/// The operator's CLI, on a link to the first controller that carries 1 MB a second and stalls after `max_bytes`.
fn on_slow_link(cluster: &Cluster, max_bytes: usize) -> Cli {
    fn carry(mut from: TcpStream, mut to: TcpStream, mut left: usize) -> io::Result<()> {
        let mut bytes = [0; 16 << 10];
        while let count @ 1.. = from.read(&mut bytes)? {
            to.write_all(&bytes[..count.min(left)])?;
            left = left.saturating_sub(count);
            thread::sleep(Duration::from_micros(count as u64));
        }
        to.shutdown(Shutdown::Both)
    }
    let (listener, target) = (TcpListener::bind((format!("{}.100", cluster.network), 0)).unwrap(), cluster.address(0));
    let settings = cluster.read("client.toml").replace(&target, &listener.local_addr().unwrap().to_string());
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = TcpStream::connect(&target).unwrap();
            for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                thread::spawn(move || carry(from, to, max_bytes));
            }
        }
    });
    Cli { config: Some(cluster.write(&format!("slow-{max_bytes}.toml"), &settings)), ..cluster.cli.clone() }
}

/// Counts the deleted files that a controller holds open in its folder.
fn spooled_files(controller: &Daemon) -> usize {
    let open = fs::read_dir(format!("/proc/{}/fd", controller.pid())).unwrap().flatten();
    let paths = open.filter_map(|file| fs::read_link(file.path()).ok());
    paths.filter(|path| path.parent() == Some(&controller.data) && !path.exists()).count()
}

#[test]
fn a_backup_starts_at_once_shows_its_progress_and_fails_only_if_it_stalls() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    fill_queue(&cluster, 1000);

    // The copy takes over 8 s, which is longer than its timeout.
    let mut terminal = Terminal::open(&on_slow_link(&cluster, usize::MAX), "cluster backup whole --timeout 5");
    terminal.expect("MiB copied");
    assert_eq!(spooled_files(&cluster.controllers[0]), 0);
    terminal.expect("Wrote whole");

    let files = || fs::read_dir(cluster.path("")).unwrap().count();
    let (stalling, before) = (on_slow_link(&cluster, 500_000), files());
    stalling.refuses("cluster backup part --timeout 3", 3, "no file was written");
    assert_eq!(files(), before);

    let mut target = Cluster::empty();
    target.add_controller().start();
    target.cli.run("cluster status --timeout 60");
    let restore = format!("cluster restore {:?} --other-ca", cluster.path("whole"));
    on_slow_link(&target, 500_000).refuses(&format!("{restore} --timeout 3"), 3, "nothing was restored");
    target.cli.ok(&format!("{restore} --timeout 60"));
    assert_eq!(target.cli.show(1000)["held"], true);
}

#[test]
#[ignore = "a long run: make backup-bench"]
fn a_million_jobs_are_backed_up_and_restored() {
    let setting = |name, default| std::env::var(name).map_or(default, |count| count.parse().unwrap());
    let (jobs, members) = (setting("BERTH_JOBS", 1_000_000), setting("BERTH_MEMBERS", 1));
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    fill_queue(&cluster, jobs);
    // This uses the command's default timeout, and avoids the harness's limit on a command's time.
    let timed = |cli: &Cli, line: &str| {
        let (began, output) = (Instant::now(), CommandOutput::new(cli.command(line).output().unwrap()));
        assert_eq!(output.status, Some(0), "{output:?}");
        began.elapsed()
    };
    let took = timed(&cluster.cli, "cluster backup large");
    let size_mib = fs::metadata(cluster.path("large")).unwrap().len() >> 20;
    println!("backup of {jobs} jobs: {size_mib} MiB in {took:.1?}");
    cluster.controllers[0].kill();
    fs::remove_dir_all(&cluster.controllers[0].data).unwrap();

    (0..members).for_each(|_| cluster.add_controller().start());
    let took = timed(&cluster.cli, &format!("cluster restore large {}", cluster.addresses()[1..].join(",")));
    let peak_mib =
        cluster.controllers[1..].iter().map(|controller| controller.memory_mib("VmHWM") as u64).max().unwrap();
    println!("restore onto {members} controllers: {took:.1?}, with up to {peak_mib} MiB resident in one");
    assert_eq!(cluster.cli.json(&format!("show {jobs} --timeout 60"))["held"], true);
    assert!(peak_mib < 200 + size_mib / 2, "it holds the environments in memory");
}

/// Replaces the last `old` in the row of an ended allocation, and corrects the backup's checksum.
fn rewrite_ended(backup: &mut Vec<u8>, id: u64, old: &[u8], new: &[u8]) {
    let key = [&9_u32.to_be_bytes()[..], b"e", &id.to_be_bytes()].concat();
    // A row is its key and then its value, each after its length in 4 bytes.
    let length_at = backup.windows(key.len()).position(|bytes| bytes == key).unwrap() + key.len();
    let value_at = length_at + 4;
    let length = u32::from_be_bytes(backup[length_at..value_at].try_into().unwrap()) as usize;
    let offset = backup[value_at..][..length].windows(old.len()).rposition(|bytes| bytes == old).unwrap();
    backup[value_at + offset..][..new.len()].copy_from_slice(new);
    backup.truncate(backup.len() - 32);
    backup.extend(Sha256::digest(&backup));
}

#[test]
fn the_audit_reports_stored_records_that_are_unreadable_or_short_of_their_request() {
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    (0..3).for_each(|_| drop(cluster.cli.ok("run --gpus h100:1 true")));
    cluster.cli.await_state(3, "completed");
    cluster.cli.ok("cluster backup sound");
    let mut backup = fs::read(cluster.path("sound")).unwrap();
    rewrite_ended(&mut backup, 1, b"h100", b"a100");
    rewrite_ended(&mut backup, 3, b"h100", b"h 00");
    fs::write(cluster.path("wrong"), backup).unwrap();

    cluster.controllers[0].kill();
    cluster.add_controller().start();
    cluster.cli_through(1).ok("cluster restore wrong --timeout 60");
    let audit = cluster.cli_through(1).run("audit --json");
    let report: serde_json::Value = serde_json::from_str(&audit.stdout).expect(&audit.stderr);
    assert_eq!((audit.status, &report["allocations"]), (Some(1), &json!(3)));
    let [unreadable, short] = &report["breaches"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(
        *short,
        json!({"guarantee": "G2", "allocations": [1], "detail": "on n1 it holds 0 GPUs, and asked for 1"})
    );
    assert_eq!((&unreadable["guarantee"], &unreadable["allocations"]), (&json!("G2"), &json!([3])));
}
