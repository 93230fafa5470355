//! Phrases that several messages share.

use std::fmt;

use berth_ledger::{AllocationId, Dependency, DependencyTarget, Ledger};

/// How many allocations, nodes or GPUs one message names.
pub(crate) const MAX_NAMED: usize = 16;

/// An allocation's id as listings show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DisplayId {
    Plain(AllocationId),
    /// Shown like `7_3`.
    Task {
        array: AllocationId,
        index: u32,
    },
}

impl fmt::Display for DisplayId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(id) => write!(f, "{id}"),
            Self::Task { array, index } => write!(f, "{array}_{index}"),
        }
    }
}

pub(crate) fn display_id(ledger: &Ledger, id: AllocationId) -> DisplayId {
    let task = ledger.allocation(id).and_then(|allocation| allocation.request().options.task);
    task.map_or(DisplayId::Plain(id), |task| DisplayId::Task { array: task.array, index: task.index })
}

/// Such as "1 GPU" or "2 GPUs".
pub(crate) fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn joined(items: impl IntoIterator<Item = impl fmt::Display>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

/// Such as "allocation 3" or "allocations 3, 4".
pub(crate) fn name_allocations(ids: &[impl fmt::Display]) -> String {
    format!("allocation{} {}", if ids.len() == 1 { "" } else { "s" }, joined(ids, ", "))
}

pub(crate) fn describe_target(DependencyTarget { id, index }: DependencyTarget) -> String {
    match index {
        Some(index) => format!("task {id}_{index}"),
        None => format!("allocation {id}"),
    }
}

/// Says why this dependency can never be met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnmeetableDependency(pub Dependency);

impl fmt::Display for UnmeetableDependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("its dependency can never be met: ")?;
        match self.0 {
            Dependency::AfterNotOk(target) => write!(f, "{} succeeded", describe_target(target)),
            Dependency::AfterCorr(target) => write!(f, "its counterpart in allocation {} did not succeed", target.id),
            other => write!(f, "{} did not succeed", other.target().map_or("another".to_owned(), describe_target)),
        }
    }
}
