//! Input files are read correctly, whatever editor or encoding saved them.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Cli, Cluster, fleet};
use crate::support::slurm::SlurmShell;

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/files");

const JOBSPEC: &str = "version: 1\nresources: [{type: slot, label: t, count: 1, with: [{type: core, count: 1}]}]\n\
    tasks: [{command: [echo, é], slot: t, count: {per_slot: 1}}]\nattributes: {system: {duration: 60}}\n";

fn replay(trace: &str) -> Value {
    Cli::in_folder(FILES.as_ref()).json(&format!("replay --fleet fleet.toml {trace}"))
}

/// Encodes text as Notepad and PowerShell do: in UTF-8 and in UTF-16, each with a byte-order mark.
fn from_windows(text: &str) -> [Vec<u8>; 2] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [text.clone().into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
}

#[test]
fn ordinary_traces_are_read() {
    let joined = replay("sacct-two-months-joined.txt");
    assert_eq!(json!([joined["jobs"], joined["max_wait_s"]]), json!([3, 0.0]));
    assert_eq!(replay("sacct-saved-by-powershell.txt"), joined);
    assert_eq!(replay("trace-comment-first.csv")["jobs"], 1);
    let users = &replay("trace-people-as-users.csv")["users"];
    assert_eq!(json!([users[0]["user"], users[1]["user"], users[2]]), json!(["Zoë Martin", "vision team", null]));
}

#[test]
fn a_file_in_another_encoding_is_refused_with_its_line_and_what_to_do() {
    let cli = Cli::in_folder(FILES.as_ref());
    for line in [
        "plan --fleet FILE",
        "plan --fleet fleet.toml --held FILE",
        "plan --fleet fleet.toml FILE",
        "replay --fleet fleet.toml FILE",
        "replay --fleet fleet.toml --policy FILE trace-comment-first.csv",
        "import FILE",
        "list --config FILE",
        "agent --config FILE",
    ] {
        let file = "fleet-latin1-comment.toml";
        let cause = format!("{file}: line 1: this is not UTF-8 text; save the file as UTF-8");
        cli.refuses(&line.replace("FILE", file), 2, &cause);
    }
}

#[test]
fn every_kind_of_file_reads_the_same_when_it_is_saved_on_windows() {
    let slurm = SlurmShell::start(1, &fleet(2, 1));
    let cluster = &slurm.cluster;
    cluster.write("fleet.toml", &fleet(2, 1));
    cluster.write("trace.csv", "submit_s,gpus,actual_s\n0,1,9\n0,1,9\n");
    let plan = "plan --now 2027-01-04T09:00Z -g1 --fleet";
    let document = |format: &str| cluster.cli.ok(&format!("{plan} fleet.toml --format {format}"));
    let client = fs::read_to_string(cluster.cli.config.as_ref().unwrap()).unwrap();
    let beside_client = cluster.cli.config.as_ref().unwrap().with_file_name("file");
    for (text, command) in [
        (fleet(2, 1), format!("berth {plan} $FILE")),
        (document("r"), format!("berth {plan} $FILE")),
        (document("jgf"), format!("berth {plan} $FILE")),
        (cluster.cli.ok(&format!("--json {plan} fleet.toml")), format!("berth {plan} fleet.toml --held $FILE")),
        ("unit = 'node'\n".into(), "berth replay --fleet fleet.toml --policy $FILE trace.csv".into()),
        (client, "berth --config $FILE list".into()),
        ("NodeName=a CPUs=4\n".into(), "rm -rf site; berth import $FILE --out site && cat site/fleet.toml".into()),
        ("n2\n".into(), "scontrol show hostnames $FILE && srun -F $FILE printenv BERTH_NODE".into()),
        (JOBSPEC.into(), "berth submit -W -o out <$FILE >/dev/null && cat out".into()),
        ("#!/bin/sh\n#SBATCH -o out\necho é\n".into(), "sbatch -W $FILE >/dev/null && cat out".into()),
    ] {
        let output = |bytes: &[u8]| {
            fs::write(&beside_client, bytes).unwrap();
            let (file, berth) = (beside_client.display(), crate::harness::berth_binary());
            slurm.ok(&format!("FILE={file}; berth() {{ {berth} \"$@\"; }}; rm -f out; {command}"))
        };
        let clean = output(text.as_bytes());
        assert!(!clean.is_empty(), "{command}");
        from_windows(&text).iter().for_each(|saved| assert_eq!(output(saved), clean, "{command}"));
    }
}

#[test]
fn certificates_and_keys_work_when_they_are_saved_on_windows() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let client_file = cluster.cli.config.as_ref().unwrap();
    let client: toml::Table = fs::read_to_string(client_file).unwrap().parse().unwrap();
    let paths = ["ca", "cert", "key"].map(|it| client_file.parent().unwrap().join(client[it].as_str().unwrap()));
    let saved = paths.map(|path| from_windows(&fs::read_to_string(path).unwrap()));
    let controllers = &client["controllers"];
    cluster.write("copy.toml", &format!("controllers = {controllers}\nca = '0.pem'\ncert = '1.pem'\nkey = '2.pem'\n"));
    for encoding in 0..2 {
        for (number, pem) in saved.iter().enumerate() {
            fs::write(cluster.cli.folder.join(format!("{number}.pem")), &pem[encoding]).unwrap();
        }
        assert_eq!(Cli::in_folder(&cluster.cli.folder).rows("--config copy.toml nodes").len(), 1);
    }
}

#[test]
fn a_scripts_body_reaches_its_node_byte_for_byte() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    fs::write(cluster.path("old.sh"), b"#!/bin/sh\n# Gr\xf6\xdfe\n#SBATCH -o out\necho caf\xe9\n").unwrap();
    cluster.cli.ok("submit -W old.sh");
    assert_eq!(fs::read(cluster.path("out")).unwrap(), b"caf\xe9\n");
}

#[test]
fn a_file_of_nodes_may_have_comments_but_must_name_one() {
    let slurm = SlurmShell::start(1, &fleet(2, 0));
    slurm.cluster.write("nodes", "# n1 is slow\nn2 # new\n");
    assert_eq!(slurm.ok("srun -F nodes printenv BERTH_NODES"), "n2\n");
    slurm.fails(": >nodes; srun -F nodes true", 255, "nodes: it names no node");
}
