//! Sample documents that the tests of Flux's formats share.

mod fleets;
mod hostile;
mod jobspecs;
mod needs_corpus;

const JOBSPEC: &str = "\
version: 999
resources:
  - type: node
    count: 2
    with:
      - type: slot
        label: task
        count: {min: 1, max: 8, operator: '*', operand: 2}
        with: [{type: core, count: 4}, {type: gpu, count: 1}]
tasks:
  - command: [train, --fast]
    slot: task
    count: {per_slot: 1}
attributes:
  system:
    duration: 59.5
    constraints: {or: [{properties: [ib, ^old]}, {hostlist: ['n[1-2]']}, {ranks: ['4-6']}]}
";

const R: &str = r#"{"version": 1, "execution": {"nodelist": ["n[7,3]"], "properties": {"fast": "5"}, "R_lite": [
    {"rank": "5", "children": {"core": "1-2,9", "gpu": "3"}}, {"rank": "2", "children": {"core": "0-3"}}]}}"#;

const JGF: &str = r#"{"graph": {"nodes": [
    {"id": "0", "metadata": {"type": "cluster", "paths": {"containment": "/c"}}},
    {"id": "1", "metadata": {"type": "ssd", "size": 90, "paths": {"containment": "/c/ssd0"}}},
    {"id": "2", "metadata": {"type": "node", "name": "n4", "properties": {"ib": ""}, "paths": {"containment": "/c/n4"}}},
    {"id": "3", "metadata": {"type": "core", "id": 6, "paths": {"containment": "/c/n4/core6"}}},
    {"id": "4", "metadata": {"type": "core", "id": 7, "status": 1, "paths": {"containment": "/c/n4/core7"}}},
    {"id": "5", "metadata": {"type": "memory", "size": 2, "unit": "GB", "paths": {"containment": "/c/n4/memory0"}}}],
  "edges": [{"source": "0", "target": "1"}, {"source": "0", "target": "2"}, {"source": "2", "target": "3"},
            {"source": "2", "target": "4"}, {"source": "2", "target": "5"}]}}"#;

#[track_caller]
fn edited(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "{old}");
    text.replacen(old, new, 1)
}
