//! The flags that narrow the choice of nodes.

use std::collections::BTreeSet;

use crate::options::row::OptionRow;
use crate::options::values::{constraint, words};
use crate::text::json_list;

pub(super) fn rows() -> Vec<OptionRow> {
    vec![
        OptionRow::new("partition", "Use nodes of any of these partitions [default: any node]")
            .short('p')
            .value("NAME,...")
            .reads(words::labels, |job, partitions| job.resources().partitions = partitions)
            .prefixed_variables("PARTITION")
            .json("request.partitions", |spec| json_list(&spec.resources.partitions)),
        OptionRow::new("nodelist", "Use these nodes, such as gpu[01-04], and more if needed")
            .short('w')
            .value("NODES")
            .reads(words::node_list, |job, nodes| job.named_nodes = nodes)
            .json("request.named_nodes", |spec| json_list(BTreeSet::from_iter(spec.resources.named_nodes.iter()))),
        OptionRow::new("exclude", "Keep off these nodes")
            .short('x')
            .value("NODES")
            .reads(words::node_list, |job, nodes| job.excluded_nodes = nodes)
            .json("request.excluded_nodes", |spec| {
                json_list(BTreeSet::from_iter(spec.resources.excluded_nodes.iter()))
            }),
        OptionRow::new("constraint", "Use nodes whose features meet this, such as ib&(a100|h100)")
            .short('C')
            .value("FEATURES")
            .reads(constraint::parse, |job, features| {
                job.resources().features = features.required;
                job.resources().feature_choices = features.choices;
            })
            .prefixed_variables("CONSTRAINT")
            .json("request.features", |spec| json_list(&spec.resources.features))
            .json("request.feature_choices", |spec| spec.resources.feature_choices.iter().map(json_list).collect()),
    ]
}
