//! A request: its resources, its time limit and its start.

use std::sync::Arc;

use berth_ledger::{
    Gpus, JobOptions, Memory, NestedRequest, NodeRange, Request, RequestSpec, Resources, Start, TaskLayout, TimeLimit,
};

use super::{
    InvalidMessage, duration, optional_stored_name, span, stored_name, stored_names, time, timestamp, to_strings,
};
use crate::v1::{self, request, resources};

impl From<&Resources> for v1::Resources {
    fn from(ours: &Resources) -> Self {
        Self {
            min_nodes: ours.nodes.map(|range| range.min),
            max_nodes: ours.nodes.map(|range| range.max),
            tasks: ours.tasks,
            tasks_per_node: ours.tasks_per_node,
            cpus_per_task: ours.cpus_per_task,
            cpus_per_gpu: ours.cpus_per_gpu,
            memory: ours.memory.map(|memory| match memory {
                Memory::PerNode(mib) => resources::Memory::MemoryPerNodeMib(mib),
                Memory::PerCpu(mib) => resources::Memory::MemoryPerCpuMib(mib),
                Memory::PerGpu(mib) => resources::Memory::MemoryPerGpuMib(mib),
                Memory::WholeNode => resources::Memory::AllMemory(true),
            }),
            gpus: ours.gpus.as_ref().map(Into::into),
            layout: (ours.layout != TaskLayout::default()).then(|| (&ours.layout).into()),
            exclusive: ours.exclusive,
            partitions: to_strings(&ours.partitions),
            features: to_strings(&ours.features),
            feature_choices: ours
                .feature_choices
                .iter()
                .map(|all| v1::FeatureSet { features: to_strings(all) })
                .collect(),
            named_nodes: to_strings(&ours.named_nodes),
            excluded_nodes: to_strings(&ours.excluded_nodes),
            nested: ours.nested.as_deref().map(Into::into),
        }
    }
}

impl TryFrom<v1::Resources> for Resources {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Resources) -> Result<Self, InvalidMessage> {
        let layout: TaskLayout = wire.layout.unwrap_or_default().try_into()?;
        let named_nodes = match wire.named_nodes[..] {
            [] => layout.distribution.listed_tasks().into_keys().cloned().collect(),
            _ => stored_names("named_nodes", &wire.named_nodes)?,
        };
        let feature_choices = wire.feature_choices.iter().map(|all| stored_names("feature_choices", &all.features));
        let (min, max) = (wire.min_nodes.or(wire.max_nodes), wire.max_nodes.or(wire.min_nodes));
        Ok(Self {
            nodes: min.zip(max).map(|(min, max)| NodeRange { min, max }),
            tasks: wire.tasks,
            tasks_per_node: wire.tasks_per_node,
            cpus_per_task: wire.cpus_per_task,
            cpus_per_gpu: wire.cpus_per_gpu,
            memory: wire.memory.and_then(|memory| match memory {
                resources::Memory::MemoryPerNodeMib(mib) => Some(Memory::PerNode(mib)),
                resources::Memory::MemoryPerCpuMib(mib) => Some(Memory::PerCpu(mib)),
                resources::Memory::MemoryPerGpuMib(mib) => Some(Memory::PerGpu(mib)),
                resources::Memory::AllMemory(all) => all.then_some(Memory::WholeNode),
            }),
            gpus: wire.gpus.map(Gpus::try_from).transpose()?,
            exclusive: wire.exclusive || layout.core_spec.is_some(),
            layout,
            partitions: stored_names("partitions", &wire.partitions)?,
            features: stored_names("features", &wire.features)?,
            feature_choices: feature_choices.collect::<Result<_, _>>()?,
            named_nodes,
            excluded_nodes: stored_names("excluded_nodes", &wire.excluded_nodes)?,
            nested: wire.nested.map(NestedRequest::try_from).transpose()?.map(Arc::new),
        })
    }
}

impl From<&Gpus> for v1::GpuRequest {
    fn from(ours: &Gpus) -> Self {
        Self {
            r#type: ours.kind.as_ref().map(ToString::to_string).unwrap_or_default(),
            total: ours.total,
            per_node: ours.per_node,
            per_task: ours.per_task,
            per_socket: ours.per_socket,
            mix: ours.mix.iter().map(|(kind, &count)| v1::GpusOfType { r#type: kind.to_string(), count }).collect(),
            bind_cores: ours.bind_cores,
            bare: ours.bare,
        }
    }
}

impl TryFrom<v1::GpuRequest> for Gpus {
    type Error = InvalidMessage;

    fn try_from(wire: v1::GpuRequest) -> Result<Self, InvalidMessage> {
        let mix = wire.mix.iter().map(|part| Ok((stored_name("gpus.mix.type", &part.r#type)?, part.count)));
        Ok(Self {
            kind: optional_stored_name("gpus.type", &wire.r#type)?,
            total: wire.total,
            per_node: wire.per_node,
            per_task: wire.per_task,
            per_socket: wire.per_socket,
            mix: mix.collect::<Result<_, InvalidMessage>>()?,
            bind_cores: wire.bind_cores,
            bare: wire.bare,
        })
    }
}

fn encode(resources: &Resources, limit: TimeLimit, start: Start, options: &JobOptions) -> v1::Request {
    v1::Request {
        terms: (*options != JobOptions::default()).then(|| options.into()),
        resources: Some(resources.into()),
        limit: match limit {
            TimeLimit::Default => None,
            TimeLimit::Longest => Some(request::Limit::Longest(true)),
            TimeLimit::Exactly(limit) => Some(request::Limit::TimeLimit(duration(limit))),
            TimeLimit::Until(end) => Some(request::Limit::Until(timestamp(end))),
        },
        start: match start {
            Start::Earliest => None,
            Start::NotBefore(start) => Some(request::Start::NotBefore(timestamp(start))),
            Start::At(start) => Some(request::Start::At(timestamp(start))),
        },
    }
}

impl From<&RequestSpec> for v1::Request {
    fn from(spec: &RequestSpec) -> Self {
        encode(&spec.resources, spec.limit, spec.start, &spec.options)
    }
}

impl From<&Request> for v1::Request {
    fn from(request: &Request) -> Self {
        encode(&request.resources, TimeLimit::Exactly(request.limit), request.start, &request.options)
    }
}

impl TryFrom<v1::Request> for RequestSpec {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Request) -> Result<Self, InvalidMessage> {
        Ok(Self {
            resources: wire.resources.unwrap_or_default().try_into()?,
            options: wire.terms.unwrap_or_default().try_into()?,
            limit: match wire.limit {
                None | Some(request::Limit::Longest(false)) => TimeLimit::Default,
                Some(request::Limit::Longest(true)) => TimeLimit::Longest,
                Some(request::Limit::TimeLimit(limit)) => TimeLimit::Exactly(span("time_limit", limit)?),
                Some(request::Limit::Until(end)) => TimeLimit::Until(time("until", end)?),
            },
            start: match wire.start {
                None => Start::Earliest,
                Some(request::Start::NotBefore(start)) => Start::NotBefore(time("not_before", start)?),
                Some(request::Start::At(start)) => Start::At(time("at", start)?),
            },
        })
    }
}

impl TryFrom<v1::Request> for Request {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Request) -> Result<Self, InvalidMessage> {
        match wire.try_into()? {
            RequestSpec { resources, limit: TimeLimit::Exactly(limit), start, options } => {
                Ok(Self { resources, limit, start, options })
            }
            _ => Err(InvalidMessage::field("time_limit", "it is required")),
        }
    }
}
