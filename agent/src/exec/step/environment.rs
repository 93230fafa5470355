//! The environment variables that tasks start with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use berth_ledger::Resources;
use berth_proto::convert::format_per_node_counts;
use berth_proto::v1;
use berth_proto::v1::resources::Memory;

use super::gpu_binding;
use crate::os::account::Account;
use crate::storage::LaunchPlan;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Linux starts no program with a longer `NAME=value`. A list of thousands of nodes can pass it, and is then left out.
const MAX_VARIABLE_BYTES: usize = (128 << 10) - 1;

/// The prefixes of variables that describe one job. They would be wrong in a job that it submits, so they are not
/// inherited.
#[rustfmt::skip]
const PER_JOB: [&str; 36] = [
    "BERTH_ARRAY_",
    "BERTH_ATTEMPT", "BERTH_CORES", "BERTH_GPUS", "BERTH_JOB_", "BERTH_LOCAL_RANK", "BERTH_NODE", "BERTH_RANK",
    "BERTH_STEP", "BERTH_TASKS", "SLURMD_", "SLURM_ARRAY_", "SLURM_CPU", "SLURM_DISTRIBUTION", "SLURM_GPUS",
    "SLURM_GTIDS", "SLURM_JOB", "SLURM_LAUNCH_", "SLURM_LOCALID", "SLURM_MEM_", "SLURM_NNODES", "SLURM_NODE",
    "SLURM_NPROCS", "SLURM_NTASKS", "SLURM_PRIO_", "SLURM_PROCID", "SLURM_RESTART_COUNT", "SLURM_SRUN_", "SLURM_STEP",
    "SLURM_TASK", "SLURM_TOPOLOGY_", "SLURM_TRES_", "FLUX_JOB_ID", "FLUX_JOB_NNODES", "FLUX_JOB_SIZE", "FLUX_TASK_",
];

/// What a jobspec's tasks also get, and the variable that each repeats.
const FLUX_NAMES: [(&str, &str); 5] = [
    ("FLUX_JOB_ID", "BERTH_JOB_ID"),
    ("FLUX_JOB_NNODES", "SLURM_NNODES"),
    ("FLUX_JOB_SIZE", "BERTH_TASKS"),
    ("FLUX_TASK_RANK", "BERTH_RANK"),
    ("FLUX_TASK_LOCAL_ID", "BERTH_LOCAL_RANK"),
];

#[derive(Clone, Default)]
struct Variables(BTreeMap<String, OsString>);

impl Variables {
    fn set(&mut self, names: &[&str], value: impl ToString) {
        let value = value.to_string();
        for name in names.iter().filter(|name| name.len() + 1 + value.len() <= MAX_VARIABLE_BYTES) {
            self.0.insert((*name).into(), value.as_str().into());
        }
    }

    fn set_if(&mut self, names: &[&str], value: Option<impl ToString>) {
        value.into_iter().for_each(|value| self.set(names, value));
    }
}

pub struct Environment<'a> {
    plan: &'a LaunchPlan,
    tasks: &'a [v1::Task],
    gpu_binding: Option<&'a v1::GpuBinding>,
    common: Variables,
    is_jobspec: bool,
}

impl<'a> Environment<'a> {
    pub fn new(plan: &'a LaunchPlan, order: &'a v1::StepOrder, work: &'a v1::Work, account: &Account) -> Self {
        let assignment = &plan.assignment;
        let own = work.environment.iter().filter(|(name, _)| !PER_JOB.iter().any(|start| name.starts_with(start)));
        let mut common = Variables(own.map(|(name, value)| (name.clone(), value.into())).collect());
        let (user, directory) = (OsStr::new(&account.name), OsStr::new(&work.directory));
        let defaults = [
            ("HOME", account.home.as_os_str()),
            ("USER", user),
            ("LOGNAME", user),
            ("PATH", OsStr::new(DEFAULT_PATH)),
            ("SLURM_SUBMIT_DIR", directory),
        ];
        for (name, value) in defaults {
            common.0.entry(name.into()).or_insert_with(|| value.into());
        }
        common.set_if(&[berth_client::trust::socket::SOCKET_VARIABLE], plan.socket.as_ref());
        common.set(&["PWD"], &work.directory);
        let is_script = !work.script.is_empty();
        common.set(&["SLURM_JOB_UID"], account.uid);
        common.set(&["SLURM_JOB_GID"], account.gid);
        describe_allocation(&mut common, assignment);
        describe_share(&mut common, assignment);
        describe_step(&mut common, assignment, order, is_script);
        describe_rendezvous(&mut common, order, work);
        let is_jobspec = assignment.resources.as_ref().is_some_and(|asked| asked.nested.is_some());
        Self { plan, tasks: &order.tasks, gpu_binding: work.gpu_binding.as_ref(), common, is_jobspec }
    }

    pub fn search_path(&self) -> &OsStr {
        &self.common.0["PATH"]
    }

    pub fn of_task(&self, local_rank: usize, task: &v1::Task) -> BTreeMap<String, OsString> {
        let mut variables = self.common.clone();
        variables.set(&["BERTH_RANK", "SLURM_PROCID"], task.rank);
        variables.set(&["BERTH_LOCAL_RANK", "SLURM_LOCALID"], local_rank);
        self.show_gpus(&mut variables, &gpu_binding::shown(self.tasks, local_rank, self.gpu_binding));
        variables.set_if(&["BERTH_CORES"], (!task.cores.is_empty()).then(|| commas(&task.cores)));
        if self.is_jobspec {
            for (flux, own) in FLUX_NAMES {
                variables.0.extend(variables.0.get(own).cloned().map(|value| (flux.into(), value)));
            }
        }
        variables.0
    }

    fn show_gpus(&self, variables: &mut Variables, uuids: &[&String]) {
        let shown = self.plan.gpus.iter().filter(|gpu| uuids.contains(&&gpu.uuid));
        let [nvidia, amd] =
            [false, true].map(|amd| commas(shown.clone().filter(|it| it.is_amd == amd).map(|it| &it.name)));
        // AMD's runtime applies each of these to what `ROCR_VISIBLE_DEVICES` has left.
        for name in ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES"] {
            variables.0.remove(name);
        }
        variables.set_if(&["CUDA_VISIBLE_DEVICES"], (amd.is_empty() || !nvidia.is_empty()).then_some(nvidia));
        variables.set_if(&["ROCR_VISIBLE_DEVICES"], self.plan.node_has_amd.then_some(amd));
    }
}

fn describe_allocation(variables: &mut Variables, assignment: &v1::Assignment) {
    let id = assignment.id.unwrap_or_default();
    variables.set(&["BERTH_JOB_ID", "SLURM_JOB_ID", "SLURM_JOBID"], id.allocation);
    variables.set(&["BERTH_ATTEMPT"], id.number);
    variables.set_if(&["SLURM_RESTART_COUNT"], (id.number > 1).then(|| id.number - 1));
    variables.set(&["SLURM_JOB_NAME"], &assignment.name);
    variables.set(&["SLURM_JOB_USER"], &assignment.user);
    variables.set_if(&["SLURM_JOB_PARTITION"], Some(&assignment.partition).filter(|name| !name.is_empty()));
    variables.set(&["BERTH_NODES", "SLURM_JOB_NODELIST", "SLURM_NODELIST"], assignment.nodes.join(","));
    variables.set(&["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], assignment.nodes.len());
    variables.set(&["SLURM_JOB_CPUS_PER_NODE"], format_per_node_counts(&assignment.cpus_per_node));
    variables.set(&["SLURM_TASKS_PER_NODE"], format_per_node_counts(&assignment.tasks_per_node));
    variables.set_if(&["SLURM_JOB_ACCOUNT"], Some(&assignment.account).filter(|name| !name.is_empty()));
    variables.set_if(&["SLURM_JOB_RESERVATION"], Some(assignment.within).filter(|&id| id > 0));

    if let Some(task) = assignment.array_task {
        variables.set(&["BERTH_ARRAY_ID", "SLURM_ARRAY_JOB_ID"], task.array);
        variables.set(&["BERTH_ARRAY_INDEX", "SLURM_ARRAY_TASK_ID"], task.index);
        variables.set(&["SLURM_ARRAY_TASK_MIN"], task.first);
        variables.set(&["SLURM_ARRAY_TASK_MAX"], task.last);
        variables.set(&["SLURM_ARRAY_TASK_COUNT"], task.count);
        let (span, gaps) = (task.last.saturating_sub(task.first), task.count.saturating_sub(1));
        let even_stride = span.checked_div(gaps).filter(|_| span.is_multiple_of(gaps));
        variables.set(&["SLURM_ARRAY_TASK_STEP"], even_stride.unwrap_or(1));
    }
}

/// What the job holds on this node, and what it asked for.
fn describe_share(variables: &mut Variables, assignment: &v1::Assignment) {
    let share = assignment.share.clone().unwrap_or_default();
    variables.set(&["BERTH_NODE", "SLURMD_NODENAME"], &share.name);
    variables.set(&["BERTH_CORES"], commas(&share.cores));
    variables.set(&["SLURM_CPUS_ON_NODE"], share.cpus);
    variables.set(&["BERTH_GPUS"], commas(share.gpus.iter().map(|gpu| &gpu.uuid)));
    variables.set(&["CUDA_DEVICE_ORDER"], "PCI_BUS_ID");
    if !share.gpus.is_empty() {
        variables.set(&["SLURM_GPUS_ON_NODE"], share.gpus.len());
        variables.set(&["SLURM_JOB_GPUS"], commas(share.gpus.iter().map(|gpu| gpu.index)));
    }

    let asked = assignment.resources.clone().unwrap_or_default();
    match asked.memory {
        Some(Memory::MemoryPerCpuMib(mib)) => variables.set(&["SLURM_MEM_PER_CPU"], mib),
        Some(Memory::MemoryPerGpuMib(mib)) => variables.set(&["SLURM_MEM_PER_GPU"], mib),
        _ => variables.set(&["SLURM_MEM_PER_NODE"], share.memory_mib),
    }
    if let Ok(resources) = Resources::try_from(asked) {
        for (name, value) in berth_formats::options::job_variables(&resources) {
            variables.set(&[name], value);
        }
    }
}

fn describe_step(variables: &mut Variables, assignment: &v1::Assignment, order: &v1::StepOrder, is_script: bool) {
    let tasks = if is_script { assignment.total_tasks } else { order.total_tasks };
    variables.set(&["BERTH_STEP"], order.number);
    variables.set(&["BERTH_TASKS"], tasks);
    // Programs take SLURM_NTASKS to mean that they are one of several tasks. A script has it only if it named a count.
    let counted = assignment.resources.as_ref().is_some_and(|asked| asked.tasks.or(asked.tasks_per_node).is_some());
    variables.set_if(&["SLURM_NTASKS", "SLURM_NPROCS"], (counted || !is_script).then_some(tasks));
    variables.set_if(&["SLURM_STEP_ID", "SLURM_STEPID"], (!is_script).then_some(order.slurm_number));
    variables.set(&["SLURM_NODEID"], order.node_rank);
    variables.set(&["SLURM_GTIDS"], commas(order.tasks.iter().map(|task| task.rank)));
    if !is_script {
        let tasks_per_node = Vec::from_iter(order.parts.iter().map(|part| part.tasks));
        variables.set(&["SLURM_STEP_NODELIST"], commas(order.parts.iter().map(|part| &part.node)));
        variables.set(&["SLURM_STEP_NUM_NODES", "SLURM_NNODES"], order.parts.len());
        variables.set(&["SLURM_STEP_NUM_TASKS"], tasks);
        variables.set(&["SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"], format_per_node_counts(&tasks_per_node));
        variables.set(&["SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST"], &order.master_address);
        describe_portion(variables, assignment, order);
    }
}

/// A step's tasks are told what the step has on this node, which may be less than their job has.
fn describe_portion(variables: &mut Variables, assignment: &v1::Assignment, order: &v1::StepOrder) {
    let is_own = |position: &u32| order.portion.as_ref().is_none_or(|portion| portion.gpus.contains(position));
    let held = (0..).zip(assignment.share.iter().flat_map(|share| &share.gpus));
    let gpus = Vec::from_iter(held.filter(|(position, _)| is_own(position)).map(|(_, gpu)| gpu.index));
    variables.0.remove("SLURM_GPUS_ON_NODE");
    if !gpus.is_empty() {
        variables.set(&["SLURM_GPUS_ON_NODE"], gpus.len());
        variables.set(&["SLURM_STEP_GPUS"], commas(gpus));
    }
    if let Some(cpus) = order.portion.as_ref().map(|portion| portion.threads.len()).filter(|&cpus| cpus > 0) {
        variables.set(&["SLURM_CPUS_ON_NODE"], cpus);
        variables.set_if(&["SLURM_CPUS_PER_TASK"], cpus.checked_div(order.tasks.len()));
    }
}

/// Sets where the tasks of a distributed job meet. A value that the user chose is kept, but not one that is only
/// inherited from another job or step.
fn describe_rendezvous(variables: &mut Variables, order: &v1::StepOrder, work: &v1::Work) {
    let port = order.master_port.to_string();
    for (name, own_name, value) in
        [("MASTER_ADDR", "BERTH_MASTER_ADDR", &order.master_address), ("MASTER_PORT", "BERTH_MASTER_PORT", &port)]
    {
        let is_chosen = work.environment.get(name).is_some_and(|given| Some(given) != work.environment.get(own_name));
        variables.set(&[own_name], value);
        variables.set_if(&[name], (!is_chosen).then_some(value));
    }
}

fn commas<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    berth_proto::convert::to_strings(items).join(",")
}
