//! A jobspec's tree of resources.

use std::collections::BTreeSet;

use berth_ledger::{Branch, Label, NestedRequest, kinds, memory_mib};

use super::count;
use crate::flux::error::Result;
use crate::flux::field::Field;
use crate::text::quoted;

pub(super) fn read(list: &Field, warnings: &mut Vec<String>) -> Result<Vec<Branch>> {
    Reader { labels: BTreeSet::new(), warnings }.branches(list, 1)
}

struct Reader<'a, 'b> {
    labels: BTreeSet<&'a str>,
    warnings: &'b mut Vec<String>,
}

impl<'a> Reader<'a, '_> {
    fn branches(&mut self, list: &Field<'a>, depth: usize) -> Result<Vec<Branch>> {
        if depth > NestedRequest::MAX_DEPTH {
            return Err(list.error(format_args!("resources may be nested up to {} deep", NestedRequest::MAX_DEPTH)));
        }
        list.one_or_more()?.iter().filter_map(|field| self.branch(field, depth).transpose()).collect()
    }

    /// `None` for a count of 0, which Flux's own tools write for a task without GPUs.
    fn branch(&mut self, field: &Field<'a>, depth: usize) -> Result<Option<Branch>> {
        field.check_keys(&["type", "count", "with", "exclusive", "label", "unit", "id"])?;
        let (kind, count): (Label, _) = (field.required("type")?.parse()?, field.required("count")?);
        if kind.as_str() == kinds::SLOT {
            field.required("label").and(field.required("with"))?;
        }
        let exclusive = field.optional("exclusive", Field::boolean)?;
        let label = field.optional("label", |label| self.label(label))?.unwrap_or_default();
        let unit = field.optional("unit", |unit| self.unit(unit, &kind))?.unwrap_or_default();
        if let Some(id) = field.get("id") {
            id.text()?;
            self.warnings.push(id.warning("is ignored; to name nodes, use a hostlist constraint"));
        }
        let with = field.optional("with", |with| self.branches(with, depth + 1))?.unwrap_or_default();
        if count.value == 0 && !matches!(kind.as_str(), kinds::NODE | kinds::SLOT | kinds::CORE) {
            return Ok(None);
        }
        if kind.as_str() == kinds::SLOT && with.is_empty() {
            return Err(field.error("a slot must contain something"));
        }
        Ok(Some(Branch { kind, count: count::read(&count)?, exclusive, label, unit, with }))
    }

    fn label(&mut self, field: &Field<'a>) -> Result<String> {
        match field.text()? {
            label if label.len() > NestedRequest::MAX_TEXT_BYTES => {
                Err(field.error(format_args!("a label has at most {} bytes", NestedRequest::MAX_TEXT_BYTES)))
            }
            label if !self.labels.insert(label) => {
                Err(field.error(format_args!("the label {} is used twice", quoted(label))))
            }
            label => Ok(label.into()),
        }
    }

    fn unit(&mut self, field: &Field, kind: &Label) -> Result<String> {
        let unit = field.text()?;
        if kind.as_str() == kinds::MEMORY {
            return memory_mib(1, unit).map(|_| unit.into()).ok_or_else(|| field.must_be("KB, MB, GB or TB"));
        }
        if !unit.is_empty() {
            self.warnings.push(field.warning(format_args!("is ignored; {kind} is counted in the fleet's own unit")));
        }
        Ok(String::new())
    }
}
