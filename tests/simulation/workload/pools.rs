//! A fleet's pools, and nested requests that draw from them.

use std::sync::Arc;

use berth_formats::flux::jobspec;
use berth_ledger::{Graph, Resources, Vertex};
use fastrand::Rng;

/// One drive, and three licences.
pub fn graph() -> Graph {
    let root = Vertex::new(Graph::default().root_path(), "cluster", 0);
    let pool = |kind: &str, size| Vertex { size, ..Vertex::new(root.path.child(kind), kind, 0) };
    Graph::new(vec![pool("ssd", 100), pool("licence", 3), root]).unwrap()
}

pub fn request(rng: &mut Rng, nodes: u32) -> Resources {
    let pool = match rng.bool() {
        true => format!("{{type: licence, count: {}, exclusive: false}}", rng.u8(1..=3)),
        false => "{type: ssd, count: 1}".to_owned(),
    };
    let task = "{type: slot, label: task, count: 1, with: [{type: core, count: 1}, {type: gpu, count: 1}]}";
    let text = format!(
        "version: 999\nattributes: {{}}\ntasks: [{{command: [work], slot: task, count: {{per_slot: 1}}}}]\nresources:\n\
         - {{type: slot, label: pool, count: 1, with: [{pool}]}}\n\
         - {{type: node, count: {nodes}, with: [{task}]}}"
    );
    Resources { nested: Some(Arc::new(jobspec::parse(text.as_bytes()).unwrap().nested)), ..Resources::default() }
}
