//! Nested requests, and the graph of pools and groups.

use berth_ledger::{
    Branch, Constraint, Count, CountStep, Graph, MatchPolicy, NestedRequest, TaskCount, TaskSpec, Vertex,
};

use super::node_lists::{encode_ranges, node_set};
use super::{InvalidMessage, decode_each, mirror_enum, required, stored_name};
use crate::v1::{self, constraint, count, runs, task_spec};

mirror_enum!(MatchPolicy, v1::MatchPolicy, Tight, First, FirstNodeX, Low, High, LoNode, HiNode, LoNodeX, HiNodeX);

impl From<&NestedRequest> for v1::NestedRequest {
    fn from(ours: &NestedRequest) -> Self {
        Self {
            branches: ours.branches.iter().map(Into::into).collect(),
            tasks: ours.tasks.iter().map(Into::into).collect(),
            constraint: ours.constraint.as_ref().map(Into::into),
            match_policy: ours.match_policy.map(v1::MatchPolicy::from).unwrap_or_default().into(),
        }
    }
}

impl TryFrom<v1::NestedRequest> for NestedRequest {
    type Error = InvalidMessage;

    fn try_from(wire: v1::NestedRequest) -> Result<Self, InvalidMessage> {
        Ok(Self {
            branches: decode_each(wire.branches)?,
            tasks: decode_each(wire.tasks)?,
            constraint: wire.constraint.map(TryInto::try_into).transpose()?,
            match_policy: v1::MatchPolicy::decode("match_policy", wire.match_policy)?,
        })
    }
}

impl From<&Branch> for v1::Branch {
    fn from(ours: &Branch) -> Self {
        Self {
            r#type: ours.kind.to_string(),
            count: Some((&ours.count).into()),
            exclusive: ours.exclusive,
            label: ours.label.clone(),
            unit: ours.unit.clone(),
            with: ours.with.iter().map(Into::into).collect(),
        }
    }
}

impl TryFrom<v1::Branch> for Branch {
    type Error = InvalidMessage;

    fn try_from(
        v1::Branch { r#type, count, exclusive, label, unit, with }: v1::Branch,
    ) -> Result<Self, InvalidMessage> {
        let count = required("branches.count", count.and_then(|count| count.values))?.into();
        Ok(Self {
            kind: stored_name("branches.type", &r#type)?,
            count,
            exclusive,
            label,
            unit,
            with: decode_each(with)?,
        })
    }
}

fn encode_runs<T: Copy + Into<u64>>(runs: &[(T, T)]) -> v1::Runs {
    v1::Runs { runs: runs.iter().map(|&(first, last)| runs::Run { first: first.into(), last: last.into() }).collect() }
}

impl From<&Count> for v1::Count {
    fn from(ours: &Count) -> Self {
        let values = match *ours {
            Count::Series { min, .. } if *ours == Count::exactly(min) => count::Values::Exactly(min),
            Count::Series { min, max, step } => {
                let step = match step {
                    CountStep::Plus(operand) => count::series::Step::Plus(operand),
                    CountStep::Times(operand) => count::series::Step::Times(operand),
                    CountStep::Power(operand) => count::series::Step::Power(operand),
                };
                count::Values::Series(count::Series { min, max, step: Some(step) })
            }
            Count::OneOf(ref runs) => count::Values::OneOf(encode_runs(runs)),
        };
        Self { values: Some(values) }
    }
}

impl From<count::Values> for Count {
    fn from(wire: count::Values) -> Self {
        match wire {
            count::Values::Exactly(count) => Self::exactly(count),
            count::Values::Series(count::Series { min, max, step }) => {
                let step = match step {
                    None => CountStep::Plus(1),
                    Some(count::series::Step::Plus(operand)) => CountStep::Plus(operand),
                    Some(count::series::Step::Times(operand)) => CountStep::Times(operand),
                    Some(count::series::Step::Power(operand)) => CountStep::Power(operand),
                };
                Self::Series { min, max, step }
            }
            count::Values::OneOf(set) => Self::OneOf(set.runs.iter().map(|run| (run.first, run.last)).collect()),
        }
    }
}

impl From<&TaskSpec> for v1::TaskSpec {
    fn from(ours: &TaskSpec) -> Self {
        let count = match ours.count {
            TaskCount::PerSlot(count) => task_spec::Count::PerSlot(count),
            TaskCount::Total(count) => task_spec::Count::Total(count),
            TaskCount::PerResource(ref kind, count) => {
                task_spec::Count::PerResource(task_spec::PerResource { r#type: kind.to_string(), count })
            }
        };
        Self { slot: ours.slot.clone(), count: Some(count) }
    }
}

impl TryFrom<v1::TaskSpec> for TaskSpec {
    type Error = InvalidMessage;

    fn try_from(wire: v1::TaskSpec) -> Result<Self, InvalidMessage> {
        let count = match required("tasks.count", wire.count)? {
            task_spec::Count::PerSlot(count) => TaskCount::PerSlot(count),
            task_spec::Count::Total(count) => TaskCount::Total(count),
            task_spec::Count::PerResource(per) => {
                TaskCount::PerResource(stored_name("per_resource.type", &per.r#type)?, per.count)
            }
        };
        Ok(Self { slot: wire.slot, count })
    }
}

impl From<&Constraint> for v1::Constraint {
    fn from(ours: &Constraint) -> Self {
        let operands =
            |operands: &[Constraint]| constraint::Operands { operands: operands.iter().map(Into::into).collect() };
        let test = match ours {
            Constraint::Property(name) => constraint::Test::Property(name.to_string()),
            Constraint::Hosts(names) => {
                constraint::Test::Hosts(constraint::Hosts { names: Vec::new(), ranges: encode_ranges(names) })
            }
            Constraint::Ranks(runs) => constraint::Test::Ranks(encode_runs(runs)),
            Constraint::All(all) => constraint::Test::All(operands(all)),
            Constraint::Any(any) => constraint::Test::Any(operands(any)),
            Constraint::Not(operand) => constraint::Test::Not(Box::new((&**operand).into())),
        };
        Self { test: Some(test) }
    }
}

impl TryFrom<v1::Constraint> for Constraint {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Constraint) -> Result<Self, InvalidMessage> {
        let rank = |rank: u64| u32::try_from(rank).unwrap_or(u32::MAX);
        Ok(match required("constraint.test", wire.test)? {
            constraint::Test::Property(property) => Self::Property(stored_name("constraint.property", &property)?),
            constraint::Test::Hosts(hosts) => Self::Hosts(node_set("constraint.hosts", &hosts.names, &hosts.ranges)?),
            constraint::Test::Ranks(set) => {
                Self::Ranks(set.runs.iter().map(|run| (rank(run.first), rank(run.last))).collect())
            }
            constraint::Test::All(all) => Self::All(decode_each(all.operands)?),
            constraint::Test::Any(any) => Self::Any(decode_each(any.operands)?),
            constraint::Test::Not(operand) => Self::Not(Box::new((*operand).try_into()?)),
        })
    }
}

impl From<&Graph> for v1::Graph {
    fn from(ours: &Graph) -> Self {
        let encode = |Vertex { path, kind, name, id, serial, size, unit, rank, down }: Vertex| {
            let (path, r#type) = (path.to_string(), kind.to_string());
            v1::graph::Vertex { path, r#type, name, id, serial, size, unit, rank, down }
        };
        Self { vertices: ours.vertices().iter().map(|placed| encode(placed.vertex.clone())).collect() }
    }
}

impl TryFrom<v1::Graph> for Graph {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Graph) -> Result<Self, InvalidMessage> {
        let decode = |v1::graph::Vertex { path, r#type, name: own_name, id, serial, size, unit, rank, down }| {
            let (path, kind) = (stored_name("vertices.path", &path)?, stored_name("vertices.type", &r#type)?);
            Ok(Vertex { path, kind, name: own_name, id, serial, size, unit, rank, down })
        };
        let vertices = wire.vertices.into_iter().map(decode).collect::<Result<_, InvalidMessage>>()?;
        Self::from_stored(vertices).map_err(|cause| InvalidMessage::field("graph", cause))
    }
}
