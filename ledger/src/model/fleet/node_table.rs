//! The table of all nodes. It groups them into classes of equal hardware, so that a planner need not visit each node.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use smallvec::SmallVec;

use super::graph::Graph;
use super::node::{Node, NodeSpec, Topology};
use crate::base::{BitSet, GpuType, GpuUuid, Label, NodeName, VertexPath};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassId(u64);

/// Nodes that, when idle and healthy, can hold the same requests.
#[derive(Clone, Debug)]
pub struct NodeClass {
    pub id: ClassId,
    /// The description of one member. All but its names hold for the whole class.
    pub sample: NodeSpec,
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ClassKey {
    memory_mib: u64,
    /// Each GPU's type, and the cores near it.
    gpus: Vec<(GpuType, BitSet)>,
    partitions: BTreeSet<Label>,
    features: BTreeSet<Label>,
    reserved_cores: BitSet,
    topology: Arc<Topology>,
}

impl ClassKey {
    fn of(spec: &NodeSpec) -> Self {
        Self {
            memory_mib: spec.memory_mib,
            gpus: spec.gpus.iter().map(|gpu| (gpu.kind.clone(), gpu.near_cores.clone())).collect(),
            partitions: spec.partitions.clone(),
            features: spec.features.clone(),
            reserved_cores: spec.reserved_cores.clone(),
            topology: spec.topology.clone(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Fleet {
    nodes: OrdMap<NodeName, (Arc<Node>, ClassId)>,
    classes: Arc<BTreeMap<ClassKey, NodeClass>>,
    nodes_by_gpu: OrdMap<GpuUuid, SmallVec<[NodeName; 1]>>,
    /// The GPUs that several nodes list. This is nearly always empty, so it is cheap to check.
    duplicate_gpus: OrdSet<GpuUuid>,
    classes_made: u64,
    /// The nodes that each group contains directly.
    nodes_by_group: OrdMap<VertexPath, OrdSet<NodeName>>,
    graph: Arc<Graph>,
}

impl Fleet {
    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.nodes.get(name).map(|(node, _)| node)
    }

    pub fn graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    pub fn class_of(&self, name: &NodeName) -> Option<ClassId> {
        self.nodes.get(name).map(|(_, class)| *class)
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Arc<Node>> {
        self.nodes.values().map(|(node, _)| node)
    }

    /// Nodes in name order, from the first after `name`.
    pub fn nodes_after(&self, name: &str) -> impl Iterator<Item = &Arc<Node>> + use<'_> {
        self.nodes.range::<_, str>((Excluded(name), Unbounded)).map(|(_, (node, _))| node)
    }

    pub(crate) fn nodes_with_classes(&self) -> impl Iterator<Item = (&Node, ClassId)> {
        self.nodes.values().map(|(node, class)| (&**node, *class))
    }

    /// The nodes in a group, or in the groups below it.
    pub fn nodes_within<'a>(&'a self, group: &'a VertexPath) -> impl Iterator<Item = &'a NodeSpec> {
        let from_group = self.nodes_by_group.range::<_, str>((Included(group.as_str()), Unbounded));
        let with_prefix = from_group.take_while(|(path, _)| path.as_str().starts_with(group.as_str()));
        let names = with_prefix.filter(|(path, _)| group.contains(path)).flat_map(|(_, names)| names);
        names.map(|name| &self.nodes[name].0.spec)
    }

    /// The first partition that every node is in.
    pub fn common_partition(&self) -> Option<&Label> {
        let has_all = |name: &&_| self.classes().all(|class| class.sample.partitions.contains(*name));
        self.classes().next()?.sample.partitions.iter().find(has_all)
    }

    pub fn classes(&self) -> impl Iterator<Item = &NodeClass> {
        self.classes.values()
    }

    /// The nodes that say they have this GPU.
    pub fn nodes_with_gpu(&self, gpu: &GpuUuid) -> &[NodeName] {
        self.nodes_by_gpu.get(gpu).map_or(&[], |nodes| nodes)
    }

    /// Why one of `node`'s GPUs takes no work.
    pub fn gpu_fault(&self, node: &Node, gpu: &GpuUuid) -> Option<String> {
        if self.duplicate_gpus.contains(gpu) {
            return Some(format!("claimed by several nodes: {}", self.nodes_with_gpu(gpu).join(", ")));
        }
        let condition = &node.condition;
        let drained = || condition.gpu_drains.get(gpu).map(|reason| format!("drained: {reason}"));
        condition.gpu_faults.get(gpu).or(condition.driver_fault.as_ref()).cloned().or_else(drained)
    }

    /// Returns the graph that was there.
    pub(crate) fn set_graph(&mut self, graph: Arc<Graph>) -> Arc<Graph> {
        self.nodes_by_group.clear();
        for (name, (node, _)) in &self.nodes {
            self.nodes_by_group.entry(graph.group_of(&node.spec)).or_default().insert(name.clone());
        }
        std::mem::replace(&mut self.graph, graph)
    }

    pub(crate) fn insert(&mut self, mut node: Arc<Node>) -> ClassId {
        let new_class = NodeClass { id: ClassId(self.classes_made), sample: node.spec.clone(), size: 0 };
        self.classes_made += 1;
        let class = Arc::make_mut(&mut self.classes).entry(ClassKey::of(&node.spec)).or_insert(new_class);
        class.size += 1;
        // One copy of the core list serves the whole class.
        if !Arc::ptr_eq(&node.spec.topology, &class.sample.topology) {
            Arc::make_mut(&mut node).spec.topology = class.sample.topology.clone();
        }
        for gpu in &node.spec.gpus {
            let nodes = self.nodes_by_gpu.entry(gpu.uuid.clone()).or_default();
            nodes.push(node.spec.name.clone());
            if nodes.len() > 1 {
                nodes.sort();
                self.duplicate_gpus.insert(gpu.uuid.clone());
            }
        }
        self.nodes_by_group.entry(self.graph.group_of(&node.spec)).or_default().insert(node.spec.name.clone());
        self.nodes.insert(node.spec.name.clone(), (node, class.id));
        class.id
    }

    /// Replaces a node whose description is unchanged, and returns what was there. Otherwise it does nothing.
    pub(crate) fn replace_condition(&mut self, node: &Arc<Node>) -> Option<Arc<Node>> {
        let (known, _) = self.nodes.get_mut(&node.spec.name).filter(|(known, _)| known.spec == node.spec)?;
        let new = Node { spec: known.spec.clone(), condition: node.condition.clone() };
        Some(std::mem::replace(known, Arc::new(new)))
    }

    pub(crate) fn remove(&mut self, name: &NodeName) -> Option<Arc<Node>> {
        let (node, _) = self.nodes.remove(name)?;
        let group = self.graph.group_of(&node.spec);
        let members = self.nodes_by_group.get_mut(&group).expect("every node is in a group");
        members.remove(name);
        if members.is_empty() {
            self.nodes_by_group.remove(&group);
        }
        let key = ClassKey::of(&node.spec);
        let class = Arc::make_mut(&mut self.classes).get_mut(&key).expect("every node has a class");
        class.size -= 1;
        if class.size == 0 {
            Arc::make_mut(&mut self.classes).remove(&key);
        }
        for gpu in &node.spec.gpus {
            let nodes = self.nodes_by_gpu.get_mut(&gpu.uuid).expect("every GPU is claimed");
            nodes.retain(|listing| listing != name);
            match nodes.len() {
                0 => drop(self.nodes_by_gpu.remove(&gpu.uuid)),
                1 => drop(self.duplicate_gpus.remove(&gpu.uuid)),
                _ => {}
            }
        }
        Some(node)
    }
}
