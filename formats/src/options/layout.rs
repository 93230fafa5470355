//! The flags that say how tasks lie over nodes, sockets and cores.

use berth_ledger::{Distribution, SocketOrder, TaskLayout};

use super::amounts::count;
use super::{Fault, FlagError, read};
use crate::text::quoted;

const HEADING: &str = "How tasks are laid out";

#[derive(clap::Args, Clone, Debug, Default)]
pub(super) struct LayoutFlags {
    /// Ranks over nodes: block, cyclic, plane=N, or arbitrary (as -w lists them); then :block, :cyclic or :fcyclic over sockets
    #[arg(short = 'm', long, value_name = "NODES[:SOCKETS]", help_heading = HEADING)]
    distribution: Option<String>,
    /// The most tasks on any socket
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = HEADING)]
    ntasks_per_socket: Option<String>,
    /// The most tasks on any core
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = HEADING)]
    ntasks_per_core: Option<String>,
    /// Tasks that share each GPU
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = HEADING)]
    ntasks_per_gpu: Option<String>,
    /// Use nodes with at least this many sockets
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = HEADING)]
    sockets_per_node: Option<String>,
    /// Use nodes with at least this many cores in a socket
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = HEADING)]
    cores_per_socket: Option<String>,
    /// Use only this many threads of each core, on nodes that have them
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = HEADING)]
    threads_per_core: Option<String>,
    /// nomultithread, compute_bound or memory_bound use one thread of each core; multithread uses all
    #[arg(long, value_name = "HINT", help_heading = HEADING)]
    hint: Option<String>,
    /// Let a node's tasks share the CPUs of one
    #[arg(short = 'O', long, help_heading = HEADING)]
    overcommit: bool,
    /// Take whole nodes, and leave this many cores of each to the system
    #[arg(short = 'S', long, value_name = "N", allow_negative_numbers = true, help_heading = HEADING)]
    core_spec: Option<String>,
}

impl LayoutFlags {
    /// An arbitrary distribution's list is left empty.
    pub(super) fn read(&self) -> Result<TaskLayout, FlagError> {
        let (distribution, socket_order) = read("distribution", &self.distribution, distribution)?.unwrap_or_default();
        let hinted_threads = read("hint", &self.hint, hinted_threads)?.flatten();
        Ok(TaskLayout {
            distribution,
            socket_order,
            tasks_per_socket: read("ntasks-per-socket", &self.ntasks_per_socket, count)?,
            tasks_per_core: read("ntasks-per-core", &self.ntasks_per_core, count)?,
            tasks_per_gpu: read("ntasks-per-gpu", &self.ntasks_per_gpu, count)?,
            sockets_per_node: read("sockets-per-node", &self.sockets_per_node, count)?,
            cores_per_socket: read("cores-per-socket", &self.cores_per_socket, count)?,
            threads_per_core: read("threads-per-core", &self.threads_per_core, count)?.or(hinted_threads),
            overcommit: self.overcommit,
            core_spec: read("core-spec", &self.core_spec, count)?,
        })
    }

    pub(super) fn warning(&self) -> Option<String> {
        let both = self.hint.is_some() && self.threads_per_core.is_some();
        both.then(|| "--hint is ignored: --threads-per-core says how many threads to use".to_owned())
    }

    /// Drops what `later` says in another form.
    pub(super) fn yield_to(&mut self, later: &Self) {
        if later.hint.is_some() || later.threads_per_core.is_some() {
            (self.hint, self.threads_per_core) = (None, None);
        }
    }

    pub(super) fn after(self, earlier: Self) -> Self {
        Self {
            distribution: self.distribution.or(earlier.distribution),
            ntasks_per_socket: self.ntasks_per_socket.or(earlier.ntasks_per_socket),
            ntasks_per_core: self.ntasks_per_core.or(earlier.ntasks_per_core),
            ntasks_per_gpu: self.ntasks_per_gpu.or(earlier.ntasks_per_gpu),
            sockets_per_node: self.sockets_per_node.or(earlier.sockets_per_node),
            cores_per_socket: self.cores_per_socket.or(earlier.cores_per_socket),
            threads_per_core: self.threads_per_core.or(earlier.threads_per_core),
            hint: self.hint.or(earlier.hint),
            overcommit: self.overcommit || earlier.overcommit,
            core_spec: self.core_spec.or(earlier.core_spec),
        }
    }
}

/// `NODES[:SOCKETS[:CORES]]`, where `*` is the default.
fn distribution(text: &str) -> Result<(Distribution, Option<SocketOrder>), Fault> {
    let lower = text.to_ascii_lowercase();
    if lower.split(',').any(|part| matches!(part, "pack" | "nopack")) {
        return Err(Fault::Refused("this release has no setting for Pack or NoPack".to_owned()));
    }
    let mut levels = lower.splitn(3, ':');
    let over_nodes = match levels.next().unwrap_or_default() {
        "*" | "block" => Distribution::Block,
        "cyclic" => Distribution::Cyclic,
        "arbitrary" => Distribution::Arbitrary(Vec::new()),
        other => match other.strip_prefix("plane=") {
            Some(size) => Distribution::Plane(count(size)?),
            None => return Err(format!("{} is not block, cyclic, plane=N or arbitrary", quoted(other)).into()),
        },
    };
    let over_sockets = socket_order(levels.next())?;
    match socket_order(levels.next())? {
        None | Some(SocketOrder::Block) => Ok((over_nodes, over_sockets)),
        Some(_) => {
            Err(Fault::Refused("tasks fill a socket's cores in order, so the third part can only be block".into()))
        }
    }
}

fn socket_order(level: Option<&str>) -> Result<Option<SocketOrder>, String> {
    match level {
        None | Some("*") => Ok(None),
        Some("block") => Ok(Some(SocketOrder::Block)),
        Some("cyclic") => Ok(Some(SocketOrder::Cyclic)),
        Some("fcyclic") => Ok(Some(SocketOrder::FullCyclic)),
        Some(other) => Err(format!("{} is not block, cyclic or fcyclic", quoted(other))),
    }
}

fn hinted_threads(text: &str) -> Result<Option<u32>, String> {
    match text.to_ascii_lowercase().as_str() {
        "nomultithread" | "compute_bound" | "memory_bound" => Ok(Some(1)),
        "multithread" => Ok(None),
        _ => Err(format!("{} is not nomultithread, multithread, compute_bound or memory_bound", quoted(text))),
    }
}
