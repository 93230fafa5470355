//! What `berth dev` prints once its cluster takes work.

use std::collections::BTreeSet;
use std::path::PathBuf;

use berth_cli_common::connection::client_file::{self, CONFIG_VARIABLE};
use berth_cli_common::terminal;
use berth_cli_common::text::{joined, shell_quote};
use berth_client::Address;
use berth_formats::hostlist;
use berth_proto::v1;
use serde_json::{Value, json};

use super::folder::DataFolder;
use crate::output::{Report, count, labelled_lines};

pub struct Ready {
    data: PathBuf,
    logs: PathBuf,
    controllers: Vec<Address>,
    nodes: Vec<v1::Hardware>,
}

impl Ready {
    /// Also warns of nodes whose GPUs are unknown, and of nodes left over from an earlier fleet.
    pub fn new(
        folder: &DataFolder,
        controllers: Vec<Address>,
        nodes: Vec<v1::Node>,
        started: &BTreeSet<String>,
    ) -> Self {
        for fault in nodes.iter().map(|node| &node.driver_fault).filter(|fault| !fault.is_empty()) {
            terminal::warn(format_args!("cannot tell what GPUs this machine has: {fault}"));
        }
        let (nodes, former): (Vec<_>, Vec<_>) =
            nodes.into_iter().filter_map(|node| node.hardware).partition(|node| started.contains(&node.name));
        if !former.is_empty() {
            let former = names(&former);
            terminal::warn(format_args!("{former}, of this folder's earlier fleet, will stay listed as silent"));
        }
        Self { data: folder.path.clone(), logs: folder.logs(), controllers, nodes }
    }

    fn gpus(&self) -> u64 {
        self.nodes.iter().map(|node| node.gpus.len() as u64).sum()
    }
}

fn names(nodes: &[v1::Hardware]) -> String {
    hostlist::compress(nodes.iter().map(|node| node.name.as_str()))
}

impl Report for Ready {
    fn json(&self) -> Value {
        json!({
            "data": self.data.to_string_lossy(),
            "config": self.data.join(client_file::FILE_NAME).to_string_lossy(),
            "controllers": self.controllers,
            "nodes": Value::from_iter(self.nodes.iter().map(|node| node.name.as_str())),
            "gpus": self.gpus(),
        })
    }

    fn text(&self) -> String {
        let origin = if self.nodes.iter().any(|node| node.simulated) { "simulated" } else { "this machine" };
        let cores = count(self.nodes.iter().map(|node| node.cores.len() as u64).sum(), "core");
        let summary = labelled_lines([
            ("Controllers", joined(&self.controllers, " ")),
            ("Nodes", format!("{} ({origin}): {cores}, {}", names(&self.nodes), count(self.gpus(), "GPU"))),
            ("Logs", self.logs.display().to_string()),
        ]);
        let (list, ask) = if self.gpus() > 0 { ("gpus", "-g 1") } else { ("nodes", "-c 1") };
        let config = shell_quote(&self.data.join(client_file::FILE_NAME));
        format!(
            "The cluster is ready. Ctrl-C stops it.\n\n{summary}\nTry, in another terminal:\n  \
             export {CONFIG_VARIABLE}={config}\n  berth {list}\n  berth run {ask} hostname\n  \
             berth alloc {ask} -t 1h --at now+10m\n  berth list --all\n"
        )
    }
}
