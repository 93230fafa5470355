//! From flags as written to a job.

use berth_ledger::{Distribution, InvalidRequest, Label, Memory, NodeRange, RequestSpec, Resources, Start, TimeLimit};
use jiff::ZonedDateTime;

use super::amounts::{count, mebibytes, node_range};
use super::{Export, Fault, FlagError, JobFlags, ResolvedJob, constraint, read};
use crate::hostlist::Hostlist;
use crate::text::quoted;
use crate::time::{TimeSpec, parse_limit, parse_time};

impl JobFlags {
    /// `now` gives relative times their start, and local ones their zone.
    pub fn resolve(&self, now: &ZonedDateTime) -> Result<ResolvedJob, FlagError> {
        let job = self.resolve_changes(now)?;
        job.spec.validate()?;
        Ok(job)
    }

    /// For an update, these are the terms that the flags set back to nothing, by their names in the API.
    pub fn cleared_options(&self, job: &ResolvedJob) -> Vec<String> {
        self.terms.cleared(&job.spec.options)
    }

    /// For an update, where the request that they change may settle what they contradict alone.
    pub fn resolve_changes(&self, now: &ZonedDateTime) -> Result<ResolvedJob, FlagError> {
        self.check_exclusions()?;
        let mut job = self.read_values()?;
        self.resolve_times(&mut job.spec, now)?;
        let resources = &mut job.spec.resources;
        let named = read("nodelist", &self.nodelist, nodes)?.unwrap_or_default();
        resources.named_nodes = named.names().collect();
        if let Distribution::Arbitrary(list) = &mut resources.layout.distribution {
            list.extend(named.names());
            if list.is_empty() {
                let cause = "arbitrary needs --nodelist to name each task's node, such as -w n1,n1,n2".to_owned();
                return Err(FlagError::BadValue { flag: "distribution", cause });
            }
        }
        self.imply_gpus(resources, &mut job.warnings)?;
        resources.excluded_nodes = read("exclude", &self.exclude, nodes)?.unwrap_or_default().names().collect();
        if let (Some(nodes), Some(tasks)) = (resources.nodes, resources.tasks)
            && nodes.min > tasks
        {
            job.warnings.push(format!("--nodes is lowered from {} to {tasks}, the number of tasks", nodes.min));
            resources.nodes = Some(NodeRange { min: tasks, max: tasks });
        }
        self.terms.resolve_deadline(&mut job.spec.options, now)?;
        self.check_unsupported()?;
        Ok(job)
    }

    pub(crate) fn check_exclusions(&self) -> Result<(), FlagError> {
        let groups: [&[(&'static str, &Option<String>)]; 4] = [
            &[("mem", &self.mem), ("mem-per-cpu", &self.mem_per_cpu), ("mem-per-gpu", &self.mem_per_gpu)],
            &[("cpus-per-task", &self.cpus_per_task), ("cpus-per-gpu", &self.cpus_per_gpu)],
            &[("time", &self.time), ("until", &self.until)],
            &[("begin", &self.begin), ("at", &self.at)],
        ];
        for group in groups {
            let mut given = group.iter().filter(|(_, value)| value.is_some()).map(|(flag, _)| *flag);
            if let (Some(one), Some(other)) = (given.next(), given.next()) {
                return Err(FlagError::Conflict(one, other));
            }
        }
        Ok(())
    }

    /// Finds what is wrong whatever the time, and whatever flags are added later.
    pub(crate) fn check_values(&self) -> Result<(), FlagError> {
        self.read_values()?;
        for (flag, value) in [("begin", &self.begin), ("at", &self.at), ("until", &self.until)] {
            read(flag, value, str::parse::<TimeSpec>)?;
        }
        read("nodelist", &self.nodelist, nodes)?;
        read("exclude", &self.exclude, nodes)?;
        self.check_unsupported()
    }

    /// All but the times, which need the present, and the node lists, which can be long.
    fn read_values(&self) -> Result<ResolvedJob, FlagError> {
        let (flux_options, files): (Vec<_>, Vec<_>) = self.output.iter().partition(|value| is_flux_option(value));
        let mut warnings = self.unsupported.warnings();
        warnings.extend(self.layout.warning());
        warnings.extend(flux_options.into_iter().map(|option| {
            format!("-o {} is ignored: it reads as a Flux shell option; for a file, put ./ before it", quoted(option))
        }));
        let limit = read("time", &self.time, parse_limit)?.unwrap_or_default();
        let append = read("open-mode", &self.open_mode, appends)?;
        Ok(ResolvedJob {
            spec: RequestSpec {
                resources: self.read_resources()?,
                limit,
                start: Start::Earliest,
                options: self.terms.read(&mut warnings)?,
            },
            name: read("job-name", &self.job_name, str::parse)?,
            directory: read("chdir", &self.chdir, path)?,
            stdout: read("output", &files.last().copied().cloned(), output_file)?,
            stderr: read("error", &self.error, output_file)?,
            append: append == Some(true),
            truncate: append == Some(false),
            kill_on_bad_exit: read("kill-on-bad-exit", &self.kill_on_bad_exit, parse_zero_or_one)?,
            export: read("export", &self.export, Export::parse)?.unwrap_or_default(),
            warnings,
        })
    }

    fn read_resources(&self) -> Result<Resources, FlagError> {
        let per_node = |mib| if mib == 0 { Memory::WholeNode } else { Memory::PerNode(mib) };
        let layout = self.layout.read()?;
        let (features, feature_choices) = read("constraint", &self.constraint, constraint::parse)?.unwrap_or_default();
        let resources = Resources {
            nodes: read("nodes", &self.nodes, node_range)?,
            tasks: read("ntasks", &self.ntasks, count)?,
            tasks_per_node: read("ntasks-per-node", &self.ntasks_per_node, count)?,
            cpus_per_task: read("cpus-per-task", &self.cpus_per_task, count)?,
            cpus_per_gpu: read("cpus-per-gpu", &self.cpus_per_gpu, count)?,
            memory: read("mem", &self.mem, mebibytes)?
                .map(per_node)
                .or(read("mem-per-cpu", &self.mem_per_cpu, mebibytes)?.map(Memory::PerCpu))
                .or(read("mem-per-gpu", &self.mem_per_gpu, mebibytes)?.map(Memory::PerGpu)),
            gpus: self.read_gpus()?,
            exclusive: read("exclusive", &self.exclusive, whole_nodes)?.is_some() || layout.core_spec.is_some(),
            layout,
            partitions: read("partition", &self.partition, labels)?.unwrap_or_default(),
            features,
            feature_choices,
            ..Resources::default()
        };
        match resources.validate() {
            // Flags yet to come can settle a contradiction.
            Ok(()) | Err(InvalidRequest::Contradiction(_)) => Ok(resources),
            Err(error) => Err(error.into()),
        }
    }

    fn resolve_times(&self, wish: &mut RequestSpec, now: &ZonedDateTime) -> Result<(), FlagError> {
        let begin = read("begin", &self.begin, |text| parse_time(text, now))?;
        let at = read("at", &self.at, |text| parse_time(text, now))?;
        let start = at.or(begin).unwrap_or_default();
        let until = read("until", &self.until, |text| text.parse::<TimeSpec>()?.resolve_after(start, now))?;
        if let (Some(start), Some(end)) = (at.or(begin), until)
            && end <= start
        {
            return Err(InvalidRequest::EndsBeforeStart { start, end }.into());
        }
        wish.start = at.map(Start::At).or(begin.map(Start::NotBefore)).unwrap_or_default();
        wish.limit = until.map_or(wish.limit, TimeLimit::Until);
        Ok(())
    }
}

fn nodes(text: &str) -> Result<Hostlist, Fault> {
    let list: Hostlist = text.parse()?;
    match list.len() > Resources::MAX_NODES as usize {
        true => Err(format!("the list has more than {} names", Resources::MAX_NODES).into()),
        false => Ok(list),
    }
}

fn labels(text: &str) -> Result<Vec<Label>, Fault> {
    text.split(',').map(|label| Ok(label.trim().parse()?)).collect()
}

fn whole_nodes(scope: &str) -> Result<(), Fault> {
    match scope.to_ascii_lowercase().as_str() {
        "job" => Ok(()),
        "user" | "mcs" | "topo" => {
            Err(Fault::Refused(format!("this release keeps whole nodes for one job only, not by {scope}")))
        }
        _ => Err(format!("{} is not a scope; give --exclusive alone", quoted(scope)).into()),
    }
}

fn path(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("the path is empty") } else { Ok(text.to_owned()) }
}

fn output_file(text: &str) -> Result<String, &'static str> {
    path(if text.eq_ignore_ascii_case("none") { "/dev/null" } else { text })
}

pub fn parse_zero_or_one(text: &str) -> Result<bool, String> {
    match text {
        "0" | "1" => Ok(text == "1"),
        _ => Err(format!("{} is not 0 or 1", quoted(text))),
    }
}

fn appends(mode: &str) -> Result<bool, String> {
    match mode.to_ascii_lowercase().as_str() {
        "append" | "a" => Ok(true),
        "truncate" | "t" => Ok(false),
        _ => Err(format!("{} is not append or truncate", quoted(mode))),
    }
}

/// `key=value`, unless a `%` pattern or a directory shows that a file is meant.
fn is_flux_option(text: &str) -> bool {
    let is_key = |key: &str| {
        key.starts_with(|c: char| c.is_ascii_alphabetic())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    !text.contains('%') && text.split_once('=').is_some_and(|(key, _)| is_key(key))
}
