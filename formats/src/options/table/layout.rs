//! The flags that say how tasks are laid out over nodes, sockets and cores.

use berth_ledger::{Distribution, RequestSpec, SocketOrder};
use serde_json::{Value, json};

use crate::options::commands::{SALLOC, SBATCH, SRUN};
use crate::options::job::JobBuilder;
use crate::options::row::OptionRow;
use crate::options::values::amounts::count;
use crate::options::values::layout::{distribution, hinted_threads};

const DISTRIBUTION_HELP: &str = "Ranks over nodes: block, cyclic, plane=N, or arbitrary (as -w lists them); \
                                 then :block, :cyclic or :fcyclic over sockets";
const HINT_HELP: &str =
    "nomultithread, compute_bound or memory_bound use one thread of each core; multithread uses all";

pub(super) fn rows() -> Vec<OptionRow> {
    vec![
        OptionRow::new("distribution", DISTRIBUTION_HELP)
            .short('m')
            .value("NODES[:SOCKETS]")
            .reads(distribution, |job, (over_nodes, over_sockets)| {
                job.layout().distribution = over_nodes;
                job.layout().socket_order = over_sockets;
            })
            .variable(SBATCH, "SBATCH_DISTRIBUTION")
            .variable(SRUN, "SLURM_DISTRIBUTION")
            .json("request.layout.distribution", distribution_json)
            .json("request.layout.plane", plane_json)
            .json("request.layout.rank_nodes", rank_nodes_json)
            .json("request.layout.socket_order", socket_order_json),
        OptionRow::new("ntasks-per-socket", "The most tasks on any socket")
            .number("N")
            .reads(count, |job, tasks| job.layout().tasks_per_socket = Some(tasks))
            .variable(SRUN, "SLURM_NTASKS_PER_SOCKET")
            .exports("SLURM_NTASKS_PER_SOCKET", |asked| asked.layout.tasks_per_socket)
            .json("request.layout.tasks_per_socket", |spec| json!(spec.resources.layout.tasks_per_socket)),
        OptionRow::new("ntasks-per-core", "The most tasks on any core")
            .number("N")
            .reads(count, |job, tasks| job.layout().tasks_per_core = Some(tasks))
            .variable(SRUN, "SLURM_NTASKS_PER_CORE")
            .exports("SLURM_NTASKS_PER_CORE", |asked| asked.layout.tasks_per_core)
            .json("request.layout.tasks_per_core", |spec| json!(spec.resources.layout.tasks_per_core)),
        OptionRow::new("ntasks-per-gpu", "Tasks that share each GPU")
            .number("N")
            .reads(count, |job, tasks| job.layout().tasks_per_gpu = Some(tasks))
            .variable(SRUN, "SLURM_NTASKS_PER_GPU")
            .exports("SLURM_NTASKS_PER_GPU", |asked| asked.layout.tasks_per_gpu)
            .json("request.layout.tasks_per_gpu", |spec| json!(spec.resources.layout.tasks_per_gpu)),
        OptionRow::new("sockets-per-node", "Use nodes with at least this many sockets")
            .number("N")
            .reads(count, |job, sockets| job.layout().sockets_per_node = Some(sockets))
            .json("request.layout.sockets_per_node", |spec| json!(spec.resources.layout.sockets_per_node)),
        OptionRow::new("cores-per-socket", "Use nodes with at least this many cores in a socket")
            .number("N")
            .reads(count, |job, cores| job.layout().cores_per_socket = Some(cores))
            .json("request.layout.cores_per_socket", |spec| json!(spec.resources.layout.cores_per_socket)),
        OptionRow::new("threads-per-core", "Use only this many threads of each core, on nodes that have them")
            .number("N")
            .reads(count, |job, threads| job.layout().threads_per_core = Some(threads))
            .prefixed_variables("THREADS_PER_CORE")
            .json("request.layout.threads_per_core", |spec| json!(spec.resources.layout.threads_per_core)),
        OptionRow::new("hint", HINT_HELP)
            .value("HINT")
            .reads(hinted_threads, store_hint)
            .replaces("threads-per-core")
            .variable(SBATCH | SALLOC, "SLURM_HINT")
            .prefixed_variables("HINT"),
        OptionRow::new("overcommit", "Let a node's tasks share the CPUs of one")
            .short('O')
            .sets(|job| job.layout().overcommit = true)
            .prefixed_variables("OVERCOMMIT")
            .json("request.layout.overcommit", |spec| json!(spec.resources.layout.overcommit)),
        OptionRow::new("core-spec", "Take whole nodes, and leave this many cores of each to the system")
            .short('S')
            .number("N")
            .reads(count, |job, cores| {
                job.layout().core_spec = Some(cores);
                job.resources().exclusive = true;
            })
            .prefixed_variables("CORE_SPEC")
            .json("request.layout.core_spec", |spec| json!(spec.resources.layout.core_spec)),
    ]
}

/// The row of `--threads-per-core` has been applied by now.
fn store_hint(job: &mut JobBuilder, threads: Option<u32>) {
    if job.layout().threads_per_core.is_some() {
        job.warn("--hint is ignored: --threads-per-core says how many threads to use");
    } else {
        job.layout().threads_per_core = threads;
    }
}

fn distribution_json(spec: &RequestSpec) -> Value {
    json!(match spec.resources.layout.distribution {
        Distribution::Block => "block",
        Distribution::Cyclic => "cyclic",
        Distribution::Plane(_) => "plane",
        Distribution::Arbitrary(_) => "arbitrary",
    })
}

fn plane_json(spec: &RequestSpec) -> Value {
    match spec.resources.layout.distribution {
        Distribution::Plane(size) => json!(size),
        _ => Value::Null,
    }
}

fn rank_nodes_json(spec: &RequestSpec) -> Value {
    match &spec.resources.layout.distribution {
        Distribution::Arbitrary(nodes) => nodes.iter().map(|node| node.to_string()).collect(),
        _ => Value::Null,
    }
}

fn socket_order_json(spec: &RequestSpec) -> Value {
    json!(spec.resources.layout.socket_order.map(|order| match order {
        SocketOrder::Block => "block",
        SocketOrder::Cyclic => "cyclic",
        SocketOrder::FullCyclic => "fcyclic",
    }))
}
