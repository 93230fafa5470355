//! The flags that count nodes, tasks, CPUs, GPUs and memory.

use berth_ledger::{Gpus, Memory};
use serde_json::{Value, json};

use crate::options::commands::SRUN;
use crate::options::job::JobBuilder;
use crate::options::row::OptionRow;
use crate::options::values::amounts::{count, mebibytes, node_range};
use crate::options::values::{ValueError, gpus, words};

pub(super) fn rows() -> Vec<OptionRow> {
    vec![
        OptionRow::new("nodes", "Number of nodes, or a range such as 2-4")
            .short('N')
            .number("N")
            .reads(node_range, |job, range| job.resources().nodes = Some(range))
            .variable(SRUN, "SLURM_NNODES")
            .variable(SRUN, "SLURM_JOB_NUM_NODES")
            .json("request.min_nodes", |spec| json!(spec.resources.nodes.map(|range| range.min)))
            .json("request.max_nodes", |spec| json!(spec.resources.nodes.map(|range| range.max))),
        OptionRow::new("ntasks", "Number of tasks")
            .short('n')
            .number("N")
            .reads(count, |job, tasks| job.resources().tasks = Some(tasks))
            .variable(SRUN, "SLURM_NPROCS")
            .variable(SRUN, "SLURM_NTASKS")
            .json("request.tasks", |spec| json!(spec.resources.tasks)),
        OptionRow::new("ntasks-per-node", "Tasks on each node; with -n, the most on any node")
            .alias("tasks-per-node")
            .number("N")
            .reads(count, |job, tasks| job.resources().tasks_per_node = Some(tasks))
            .variable(SRUN, "SLURM_NTASKS_PER_NODE")
            .exports("SLURM_NTASKS_PER_NODE", |asked| asked.tasks_per_node)
            .json("request.tasks_per_node", |spec| json!(spec.resources.tasks_per_node)),
        OptionRow::new("cpus-per-task", "CPUs (hardware threads) for each task")
            .short('c')
            .number("N")
            .reads(count, |job, cpus| job.resources().cpus_per_task = Some(cpus))
            .step_variable("SRUN_CPUS_PER_TASK")
            .exports("SLURM_CPUS_PER_TASK", |asked| asked.cpus_per_task)
            .json("request.cpus_per_task", |spec| json!(spec.resources.cpus_per_task)),
        OptionRow::new("cpus-per-gpu", "CPUs for each GPU")
            .number("N")
            .reads(count, |job, cpus| job.resources().cpus_per_gpu = Some(cpus))
            .excludes("cpus-per-task")
            .prefixed_variables("CPUS_PER_GPU")
            .exports("SLURM_CPUS_PER_GPU", |asked| asked.cpus_per_gpu)
            .json("request.cpus_per_gpu", |spec| json!(spec.resources.cpus_per_gpu)),
        OptionRow::new("gpus", "GPUs in all, such as 4 or h100:4")
            .short('G')
            .number("[TYPE:]N")
            .applies(|job, text| job.set_gpus(gpus::one_type(text)?, |gpus| &mut gpus.total))
            .counts_gpus()
            .prefixed_variables("GPUS")
            .exports("SLURM_GPUS", |asked| asked.gpus.as_ref()?.total)
            .json("request.gpus", |spec| json!(spec.resources.gpus.as_ref().map(gpus_json))),
        OptionRow::new("gpus-per-node", "GPUs on each node")
            .number("[TYPE:]N")
            .applies(|job, text| job.set_gpus(gpus::list_of_types(text)?, |gpus| &mut gpus.per_node))
            .counts_gpus()
            .prefixed_variables("GPUS_PER_NODE")
            .exports("SLURM_GPUS_PER_NODE", |asked| asked.gpus.as_ref()?.per_node),
        OptionRow::new("gpus-per-task", "GPUs for each task")
            .short('g')
            .number("[TYPE:]N")
            .applies(|job, text| job.set_gpus(gpus::one_type(text)?, |gpus| &mut gpus.per_task))
            .counts_gpus()
            .prefixed_variables("GPUS_PER_TASK")
            .exports("SLURM_GPUS_PER_TASK", |asked| asked.gpus.as_ref()?.per_task),
        OptionRow::new("gpus-per-socket", "GPUs on each socket that the tasks use; needs --sockets-per-node")
            .number("[TYPE:]N")
            .applies(|job, text| job.set_gpus(gpus::one_type(text)?, |gpus| &mut gpus.per_socket))
            .counts_gpus(),
        OptionRow::new(
            "gres-flags",
            "enforce-binding uses only cores near the GPUs; otherwise those are only preferred",
        )
        .value("FLAG")
        .reads(gpus::enforces_binding, |job, enforces| job.bind_cores = Some(enforces))
        .prefixed_variables("GRES_FLAGS"),
        OptionRow::new("gres", "GPUs on each node, such as gpu:2, gpu:h100:2 or gpu:a100:1,gpu:t4:1")
            .value("gpu[:TYPE][:N]")
            .applies(apply_gres)
            .counts_gpus()
            .replaces("gpus-per-node")
            .prefixed_variables("GRES"),
        OptionRow::new("mem", "Memory on each node, in MiB or with a unit (64G); 0 is all of it")
            .number("SIZE")
            .reads(mebibytes, |job, mib| {
                job.resources().memory = Some(if mib == 0 { Memory::WholeNode } else { Memory::PerNode(mib) });
            })
            .prefixed_variables("MEM_PER_NODE")
            .json("request.memory", |spec| json!(spec.resources.memory.map(memory_json))),
        OptionRow::new("mem-per-cpu", "Memory for each CPU")
            .number("SIZE")
            .reads(mebibytes, |job, mib| job.resources().memory = Some(Memory::PerCpu(mib)))
            .excludes("mem")
            .prefixed_variables("MEM_PER_CPU"),
        OptionRow::new("mem-per-gpu", "Memory for each GPU")
            .number("SIZE")
            .reads(mebibytes, |job, mib| job.resources().memory = Some(Memory::PerGpu(mib)))
            .excludes("mem")
            .excludes("mem-per-cpu")
            .prefixed_variables("MEM_PER_GPU"),
        OptionRow::new("exclusive", "Whole nodes, with all of their CPUs and GPUs")
            .optional_value("job", "job")
            .reads(words::exclusive_scope, |job, ()| job.resources().exclusive = true)
            .prefixed_variables("EXCLUSIVE")
            .json("request.exclusive", |spec| json!(spec.resources.exclusive)),
    ]
}

/// `--gres` may repeat what `--gpus-per-node` says, but may not differ from it.
fn apply_gres(job: &mut JobBuilder, text: &str) -> Result<(), ValueError> {
    let asked = gpus::gres(text)?;
    let differs = |given: &Gpus| given.per_node.is_some_and(|count| count != asked.count || given.mix != asked.mix);
    let conflicts = asked.count > 0 && job.resources().gpus.as_ref().is_some_and(differs);
    job.set_gpus(asked, |gpus| &mut gpus.per_node)?;
    if conflicts { Err(ValueError::ConflictsWith("gpus-per-node")) } else { Ok(()) }
}

/// All of the GPU flags share this object, which is null for a request without GPUs.
fn gpus_json(gpus: &Gpus) -> Value {
    let mix = gpus.mix.iter().map(|(kind, count)| json!({"type": kind.as_str(), "count": count}));
    json!({
        "type": gpus.kind.as_ref().map(|kind| kind.as_str()),
        "total": gpus.total,
        "per_node": gpus.per_node,
        "per_task": gpus.per_task,
        "per_socket": gpus.per_socket,
        "mix": Value::from_iter(mix),
        "bind_cores": gpus.bind_cores,
    })
}

fn memory_json(memory: Memory) -> Value {
    match memory {
        Memory::PerNode(mib) => json!({"per": "node", "mib": mib}),
        Memory::PerCpu(mib) => json!({"per": "cpu", "mib": mib}),
        Memory::PerGpu(mib) => json!({"per": "gpu", "mib": mib}),
        Memory::WholeNode => json!({"per": "node", "mib": null}),
    }
}
