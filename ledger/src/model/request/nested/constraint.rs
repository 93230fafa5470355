//! Which nodes a nested request may use.

use crate::base::{Label, NameLengthError, NodeSet, check_lengths};
use crate::model::fleet::NodeSpec;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Constraint {
    /// The node has a partition or a feature of this name.
    Property(Label),
    Hosts(NodeSet),
    /// Runs that include both ends.
    Ranks(Vec<(u32, u32)>),
    /// True if empty.
    All(Vec<Self>),
    /// False if empty.
    Any(Vec<Self>),
    Not(Box<Self>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidConstraint {
    #[error("constraints may have up to {} terms, nested up to {} deep", Constraint::MAX_TERMS, Constraint::MAX_DEPTH)]
    TooLarge,
    #[error(transparent)]
    LongName(#[from] NameLengthError),
}

impl Constraint {
    pub const MAX_DEPTH: usize = 24;
    /// The most operators, properties and runs of ranks in one constraint.
    pub const MAX_TERMS: usize = 1024;

    pub fn validate(&self) -> Result<(), InvalidConstraint> {
        let (mut terms, mut pending) = (0, vec![(self, 1)]);
        while let Some((term, depth)) = pending.pop() {
            terms += if let Self::Ranks(runs) = term { runs.len().max(1) } else { 1 };
            if depth > Self::MAX_DEPTH || terms > Self::MAX_TERMS {
                return Err(InvalidConstraint::TooLarge);
            }
            match term {
                Self::Property(name) => check_lengths("constraint.property", [name])?,
                Self::Hosts(names) => check_lengths("constraint.hosts", &names.longest())?,
                _ => {}
            }
            pending.extend(term.operands().iter().map(|operand| (operand, depth + 1)));
        }
        Ok(())
    }

    fn operands(&self) -> &[Self] {
        match self {
            Self::All(operands) | Self::Any(operands) => operands,
            Self::Not(operand) => std::slice::from_ref(operand),
            Self::Property(_) | Self::Hosts(_) | Self::Ranks(_) => &[],
        }
    }

    /// Roughly how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        let own = if let Self::Hosts(names) = self { names.bytes() } else { 0 };
        size_of::<Self>() + own + self.operands().iter().map(Self::bytes).sum::<usize>()
    }

    pub fn uses_ranks(&self) -> bool {
        matches!(self, Self::Ranks(_)) || self.operands().iter().any(Self::uses_ranks)
    }

    pub fn admits(&self, node: &NodeSpec, rank: Option<u32>) -> bool {
        match self {
            Self::Property(name) => node.partitions.contains(name) || node.features.contains(name),
            Self::Hosts(names) => names.contains(&node.name),
            Self::Ranks(runs) => rank.is_some_and(|rank| runs.iter().any(|run| (run.0..=run.1).contains(&rank))),
            Self::All(operands) => operands.iter().all(|operand| operand.admits(node, rank)),
            Self::Any(operands) => operands.iter().any(|operand| operand.admits(node, rank)),
            Self::Not(operand) => !operand.admits(node, rank),
        }
    }
}
