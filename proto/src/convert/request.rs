//! A request: its resources, its time limit and its start.

use std::sync::Arc;

use berth_ledger::{
    Gpus, JobOptions, Memory, NestedRequest, NodeRange, Request, RequestSpec, Resources, Start, TaskLayout, TimeLimit,
};

use super::node_lists::{encode_ranges, node_set};
use super::{
    InvalidMessage, duration, optional_stored_name, span, stored_name, stored_names, time, timestamp, to_strings,
};
use crate::v1::{self, request, resources, task_layout};

/// Gives nodes by name, which controllers of every release understand.
impl From<&Resources> for v1::Resources {
    fn from(ours: &Resources) -> Self {
        Self::with_node_ranges(ours).with_node_names()
    }
}

impl v1::Resources {
    pub fn with_node_ranges(ours: &Resources) -> Self {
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
            named_nodes: Vec::new(),
            named_ranges: encode_ranges(&ours.named_nodes),
            excluded_nodes: Vec::new(),
            excluded_ranges: encode_ranges(&ours.excluded_nodes),
            nested: ours.nested.as_deref().map(Into::into),
        }
    }
}

impl TryFrom<v1::Resources> for Resources {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Resources) -> Result<Self, InvalidMessage> {
        let layout = wire.layout.unwrap_or_default();
        let named_nodes = match (node_set("named_nodes", &wire.named_nodes, &wire.named_ranges)?, &layout.distribution)
        {
            (named, Some(task_layout::Distribution::Arbitrary(list))) if named.is_empty() => {
                stored_names("layout.arbitrary", &list.nodes)?
            }
            (named, _) => named,
        };
        let layout = TaskLayout::try_from(layout)?;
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
            excluded_nodes: node_set("excluded_nodes", &wire.excluded_nodes, &wire.excluded_ranges)?,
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

fn encode(resources: v1::Resources, limit: TimeLimit, start: Start, options: &JobOptions) -> v1::Request {
    v1::Request {
        terms: (*options != JobOptions::default()).then(|| options.into()),
        resources: Some(resources),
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
        encode((&spec.resources).into(), spec.limit, spec.start, &spec.options)
    }
}

/// Gives nodes as ranges, since this is the form that controllers store.
impl From<&Request> for v1::Request {
    fn from(request: &Request) -> Self {
        encode(
            v1::Resources::with_node_ranges(&request.resources),
            TimeLimit::Exactly(request.limit),
            request.start,
            &request.options,
        )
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
                Ok(Self { resources: resources.into(), limit, start, options })
            }
            _ => Err(InvalidMessage::field("time_limit", "it is required")),
        }
    }
}
