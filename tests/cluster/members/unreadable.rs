//! A folder that cannot be read just now is not damaged, and nobody must be told to give it up.

use std::os::unix::process::CommandExt;

use nix::sys::resource::{Resource, setrlimit};

use super::book;
use crate::harness::{Cluster, CommandOutput, fleet};

#[test]
fn too_few_file_descriptors_are_not_called_damage_but_a_missing_table_is() {
    let mut cluster = Cluster::start(1, &fleet(1, 4));
    // Each start flushes what it recovers to tables of its own.
    for name in ["a", "b", "c"] {
        book(&cluster, name);
        cluster.controllers[0].restart();
    }
    cluster.cli.ok("list --timeout 60");
    cluster.controllers[0].kill();

    let mut refusals = Vec::new();
    for limit in 12.. {
        let mut daemon = cluster.cli.command("controller --config ctl1.toml");
        // SAFETY: `setrlimit` is one system call, which is safe between fork and exec.
        unsafe { daemon.pre_exec(move || Ok(setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?)) };
        let message = CommandOutput::new(daemon.output().unwrap()).stderr;
        assert!(message.contains("Too many open files") && !message.contains("damaged"), "{limit}: {message}");
        refusals.push(message);
        if refusals.iter().filter(|message| message.contains(".sst")).count() == 2 {
            break;
        }
    }
    cluster.controllers[0].start();
    assert_eq!(cluster.cli.rows("list --timeout 60").len(), 3);

    cluster.controllers[0].kill();
    let files = std::fs::read_dir(cluster.path("ctl1/db")).unwrap().map(|entry| entry.unwrap().path());
    files
        .filter(|path| path.extension().is_some_and(|it| it == "sst"))
        .for_each(|path| std::fs::remove_file(path).unwrap());
    cluster.cli.refuses("controller --config ctl1.toml", 1, "is damaged");
}
