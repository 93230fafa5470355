//! A node in its stored form.

use std::collections::BTreeMap;

use berth_ledger::{GpuUuid, Node, NodeCondition, Span, Strays, Time};
use berth_proto::convert::{InvalidMessage, cores, stored_name, stored_names, to_strings};

use super::nested::nested;
use crate::schema::store;

impl From<&Node> for store::Node {
    fn from(Node { spec, condition }: &Node) -> Self {
        let by_text =
            |reasons: BTreeMap<GpuUuid, String>| reasons.into_iter().map(|(gpu, why)| (gpu.to_string(), why)).collect();
        let NodeCondition {
            machine,
            silent,
            dead,
            drain,
            gpu_drains,
            strays,
            driver_fault,
            gpu_faults,
            unenforced,
            ..
        } = condition.clone();
        Self {
            hardware: Some(spec.into()),
            machine,
            silent,
            dead,
            drain,
            fault: condition.fault.clone(),
            address: condition.address.clone(),
            instance: condition.instance.clone(),
            incarnation: condition.incarnation,
            session: condition.session,
            clash: condition.clash.clone(),
            gpu_drains: by_text(gpu_drains),
            resumed_gpus: condition.resumed_gpus.iter().map(|(gpu, at)| (gpu.to_string(), at.millis())).collect(),
            driver_fault,
            gpu_faults: by_text(gpu_faults),
            unenforced,
            stray_cores: strays.cores.iter().collect(),
            stray_gpus: to_strings(strays.gpus),
            stray_memory_mib: strays.memory_mib,
            last_heard: condition.last_heard.map(Time::millis),
            silent_for_ms: condition.silent_for.millis(),
            expected_back: condition.expected_back,
            lost: condition.lost,
            unreconciled: condition.unreconciled,
        }
    }
}

impl TryFrom<store::Node> for Node {
    type Error = InvalidMessage;

    fn try_from(stored: store::Node) -> Result<Self, InvalidMessage> {
        let by_uuid = |reasons: BTreeMap<String, String>| -> Result<_, InvalidMessage> {
            reasons.into_iter().map(|(gpu, why)| Ok((stored_name("gpu", &gpu)?, why))).collect()
        };
        let strays = Strays {
            cores: cores("stray_cores", &stored.stray_cores)?,
            gpus: stored_names("stray_gpus", &stored.stray_gpus)?,
            memory_mib: stored.stray_memory_mib,
        };
        let store::Node { machine, silent, dead, drain, fault, address, driver_fault, unenforced, .. } = stored;
        let (gpu_drains, gpu_faults) = (by_uuid(stored.gpu_drains)?, by_uuid(stored.gpu_faults)?);
        let resumed =
            stored.resumed_gpus.iter().map(|(gpu, &at)| Ok((stored_name("gpu", gpu)?, Time::from_millis(at))));
        let condition = NodeCondition {
            resumed_gpus: resumed.collect::<Result<_, InvalidMessage>>()?,
            machine,
            instance: stored.instance,
            incarnation: stored.incarnation,
            session: stored.session,
            clash: stored.clash,
            silent,
            dead,
            drain,
            fault,
            address,
            gpu_drains,
            strays,
            driver_fault,
            gpu_faults,
            unenforced,
            last_heard: stored.last_heard.map(Time::from_millis),
            silent_for: Span::from_millis(stored.silent_for_ms),
            expected_back: stored.expected_back,
            lost: stored.lost,
            unreconciled: stored.unreconciled,
        };
        Ok(Self { spec: nested("hardware", stored.hardware)?, condition })
    }
}
