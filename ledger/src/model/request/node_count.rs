//! How many nodes the counts of a request allow.

use super::error::{InvalidResources, NodeCountSource};
use super::layout::Distribution;
use super::resources::{Gpus, NodeRange, Resources};

impl Resources {
    /// How many nodes the counts allow. The error names the two counts that disagree.
    pub fn node_range(&self) -> Result<NodeRange, InvalidResources> {
        self.node_range_up_to(Self::MAX_NODES)
    }

    pub(crate) fn node_range_up_to(&self, limit: u32) -> Result<NodeRange, InvalidResources> {
        let (mut min, mut needed_by) = (1, NodeCountSource::AnyRequest);
        let (mut max, mut allowed_by) = (limit, NodeCountSource::RequestLimit);
        let mut narrow = |at_least: u32, at_most: u32, source| {
            if at_least >= min {
                (min, needed_by) = (at_least, source);
            }
            if at_most < max {
                (max, allowed_by) = (at_most, source);
            }
        };
        if let Some(range) = self.nodes {
            narrow(range.min, range.max, NodeCountSource::NodeCount);
        }
        if !self.chooses_among_named() {
            narrow(self.named_nodes.len() as u32, u32::MAX, NodeCountSource::NodeList);
        }
        if matches!(self.layout.distribution, Distribution::Arbitrary(_)) {
            narrow(1, self.named_nodes.len() as u32, NodeCountSource::NodeList);
        }
        if let Some(tasks) = self.task_count() {
            narrow(1, tasks, NodeCountSource::Tasks(tasks));
            if let Some(each) = self.tasks_on_each_node() {
                narrow(tasks.div_ceil(each), tasks / each, NodeCountSource::TasksPerNode { tasks, each });
            }
            if let Some(each) = self.tasks_per_node {
                narrow(tasks.div_ceil(each), u32::MAX, NodeCountSource::MaxTasksPerNode { tasks, each });
            }
        }
        if let Some(Gpus { total: Some(gpus), per_node, .. }) = self.gpus {
            narrow(1, gpus, NodeCountSource::Gpus(gpus));
            if let Some(each) = per_node {
                narrow(gpus / each, gpus / each, NodeCountSource::GpusPerNode { gpus, each });
            }
        }
        if let (Some(implied), Some(asked)) = (self.tasks_on_each_node(), self.tasks_per_node) {
            // With a total number of tasks, `tasks_per_node` is only a maximum.
            let is_exact = self.task_count().is_none();
            if implied > asked || is_exact && implied < asked {
                return Err(InvalidResources::TasksPerNodeMismatch { implied, asked });
            }
        }
        if min > max {
            return Err(InvalidResources::NoNodeCount { min, needed_by, max, allowed_by });
        }
        Ok(NodeRange { min, max })
    }
}
