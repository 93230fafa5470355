//! A job's steps as Slurm would describe them.

use std::collections::BTreeMap;

use berth_formats::slurm::StepRef;
use berth_proto::v1;

use super::job::{SlurmJob, share_tres};
use crate::output::notation::{Tres, compress_hosts};

#[derive(Clone)]
pub struct SlurmStep {
    pub job: SlurmJob,
    pub slurm_id: StepRef,
    /// The step's number in Berth, where 0 is the job's own command.
    pub number: u32,
    pub parts: Vec<v1::step::Part>,
    portions: Vec<v1::step::Portion>,
}

impl SlurmStep {
    pub fn id(&self) -> String {
        format!("{}.{}", self.job.id(), self.slurm_id)
    }

    pub fn is_script(&self) -> bool {
        self.slurm_id == StepRef::Batch
    }

    pub fn name(&self) -> String {
        if self.is_script() { self.slurm_id.to_string() } else { self.job.record.name.clone() }
    }

    pub fn node_list(&self) -> String {
        compress_hosts(self.parts.iter().map(|part| &part.node))
    }

    pub fn task_count(&self) -> u32 {
        self.parts.iter().map(|part| part.tasks).sum()
    }

    /// The step's resources. Its memory is all that the job has on the step's nodes.
    pub fn tres(&self) -> Tres {
        let shares = BTreeMap::from_iter(self.job.record.nodes.iter().map(|share| (&share.name, share_tres(share))));
        let of_part = |(at, part): (usize, &v1::step::Part)| {
            let whole = *shares.get(&part.node)?;
            Some(self.portions.get(at).map_or(whole, |v1::step::Portion { threads, gpus, .. }| Tres {
                cpus: if threads.is_empty() { whole.cpus } else { threads.len() as u64 },
                gpus: gpus.len() as u64,
                ..whole
            }))
        };
        self.parts.iter().enumerate().filter_map(of_part).sum()
    }
}

impl SlurmJob {
    /// The job's script or own command, followed by its running steps. The cluster does not store steps that have
    /// ended.
    pub fn steps(&self) -> Vec<SlurmStep> {
        let own = |slurm_id, parts| SlurmStep { job: self.clone(), slurm_id, number: 0, parts, portions: Vec::new() };
        let placed =
            self.record.nodes.iter().map(|share| v1::step::Part { node: share.name.clone(), tasks: share.tasks });
        let first = match (self.record.kind(), &self.record.log_files) {
            _ if !self.has_started() => return Vec::new(),
            (v1::Kind::Reservation, _) => None,
            (_, Some(_)) => {
                Some(own(StepRef::Batch, placed.take(1).map(|part| v1::step::Part { tasks: 1, ..part }).collect()))
            }
            (_, None) => Some(own(StepRef::Number(0), placed.filter(|part| part.tasks > 0).collect())),
        };
        let running = self.record.steps.iter().filter(|_| self.record.ended.is_none());
        let others = running.map(|step| SlurmStep {
            number: step.number,
            portions: step.portions.clone(),
            ..own(StepRef::Number(step.slurm_number), step.parts.clone())
        });
        first.into_iter().chain(others).collect()
    }
}
