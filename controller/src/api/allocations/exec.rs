//! Exec, which runs a step in an allocation that has started.

use berth_ledger::AllocationId;
use berth_planner::{SchedulerError, StepGpus, StepLayout, StepNeeds, WriteContext};
use berth_proto::convert::{InvalidMessage, name, names, required};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use berth_proto::v1::exec_request::Gpus;
use prost::Message;
use tonic::Status;

use super::step_defaults::inherit_from;
use crate::api::service::{LeaderCall, Service, unexpected_outcome};
use crate::leader::core::{Outcome, UserCommand};
use crate::leader::runtime::rejection_status;

fn parse_step_layout(request: &v1::ExecRequest) -> Result<StepLayout, InvalidMessage> {
    if request.cpus_per_task == Some(0) {
        return Err(InvalidMessage::field("cpus_per_task", "a task needs at least one"));
    }
    let gpus = match request.gpus {
        None => StepGpus::All,
        Some(Gpus::TotalGpus(total)) => StepGpus::Total(total),
        Some(Gpus::GpusPerNode(each)) => StepGpus::PerNode(each),
        Some(Gpus::GpusPerTask(each)) => StepGpus::PerTask(each),
    };
    let gpu_type = (!request.gpu_type.is_empty()).then(|| name("gpu_type", &request.gpu_type)).transpose()?;
    Ok(StepLayout {
        named_nodes: names("named_nodes", &request.named_nodes)?,
        nodes: request.nodes,
        tasks: request.tasks,
        needs: StepNeeds { cpus_per_task: request.cpus_per_task, gpus, gpu_type, exclusive: request.exclusive },
    })
}

impl Service {
    pub async fn exec_inherited_here(
        &self,
        leader: &LeaderCall<'_>,
        write: WriteContext,
        request: v1::ExecInheritedRequest,
    ) -> Result<v1::Step, Status> {
        let v1::ExecInheritedRequest { id, work, inherit, .. } = request;
        let allocation = match self.get_described(AllocationId(id)).await {
            // The leader must be the one to refuse, so that the refusal is stored.
            Err(status) if Reason::NotFound.matches(&status) => v1::Allocation::default(),
            found => found?,
        };
        let layout = inherit_from(&allocation, required("inherit", inherit)?)?;
        self.exec_here(leader, write, v1::ExecRequest { id, work, ..layout }).await
    }

    pub async fn exec_here(
        &self,
        leader: &LeaderCall<'_>,
        write: WriteContext,
        mut request: v1::ExecRequest,
    ) -> Result<v1::Step, Status> {
        let (id, mut work) = (AllocationId(request.id), required("work", request.work.take())?);
        let layout = parse_step_layout(&request)?;
        // A lone task has no others to stop, and its exit status needs no further explanation.
        work.stops_on_failure &=
            request.tasks.or(request.nodes).map_or(request.named_nodes.len() > 1, |count| count > 1);
        work.validate()?;
        if !work.script.is_empty() || !work.further_commands.is_empty() {
            return Err(InvalidMessage::field("work", "a step runs one command, not a script").into());
        }
        let work_bytes = work.encoded_len() as u32;
        let result = leader.execute(UserCommand::Exec { write, id, layout, work }).await?;
        let allocation = self.find(id).await?;
        let (number, parts) = match result {
            Ok(Outcome::StepAdded { written, parts }) => (written.step, parts),
            Ok(_) => return Err(unexpected_outcome()),
            Err(SchedulerError::NotLive(_)) => {
                let state = allocation.state();
                return Err(
                    Reason::WrongState.status(format!("allocation {id} cannot run this command: it is {state}"))
                );
            }
            Err(rejection) => return Err(rejection_status(rejection)),
        };
        Ok(v1::Step {
            number,
            parts,
            portions: Vec::new(),
            work_bytes,
            slurm_number: allocation.submission.slurm_step_number(number),
        })
    }
}
