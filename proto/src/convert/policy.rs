use berth_ledger::{CoreOrder, DefaultMemory, Policy, Unit};

use super::{Malformed, duration, mirror_enum, span};
use crate::v1::{self, policy};

mirror_enum!(Unit, policy::Unit, Cpu, Core, Socket, Node);
mirror_enum!(CoreOrder, policy::CoreOrder, Cyclic, Block);
mirror_enum!(DefaultMemory, policy::DefaultMemory, Share, Node);

impl From<&Policy> for v1::Policy {
    fn from(ours: &Policy) -> Self {
        Self {
            unit: policy::Unit::from(ours.unit).into(),
            core_order: policy::CoreOrder::from(ours.core_order).into(),
            gpu_share: Some(ours.gpu_share),
            default_memory: policy::DefaultMemory::from(ours.default_memory).into(),
            match_policy: v1::MatchPolicy::from(ours.match_policy).into(),
            handover: Some(duration(ours.handover)),
            default_limit: Some(duration(ours.default_limit)),
            max_limit: Some(duration(ours.max_limit)),
        }
    }
}

impl TryFrom<v1::Policy> for Policy {
    type Error = Malformed;

    fn try_from(wire: v1::Policy) -> Result<Self, Malformed> {
        let default = Self::default();
        let span_or = |field, value: Option<_>, default| value.map_or(Ok(default), |value| span(field, value));
        let policy = Self {
            unit: policy::Unit::decode("unit", wire.unit)?.unwrap_or_default(),
            core_order: policy::CoreOrder::decode("core_order", wire.core_order)?.unwrap_or_default(),
            gpu_share: wire.gpu_share.unwrap_or(default.gpu_share),
            default_memory: policy::DefaultMemory::decode("default_memory", wire.default_memory)?.unwrap_or_default(),
            match_policy: v1::MatchPolicy::decode("match_policy", wire.match_policy)?.unwrap_or_default(),
            handover: span_or("handover", wire.handover, default.handover)?,
            default_limit: span_or("default_limit", wire.default_limit, default.default_limit)?,
            max_limit: span_or("max_limit", wire.max_limit, default.max_limit)?,
        };
        policy.validate().map_err(|cause| Malformed::field("policy", cause))?;
        Ok(policy)
    }
}
