//! Constraints in the JSON form of RFC 31.

use berth_ledger::{Constraint, Resources};

use super::error::Result;
use super::field::Field;
use crate::hostlist::Hostlist;
use crate::idset;

pub(super) fn read(field: &Field) -> Result<Constraint> {
    let constraint = Reader { hosts: 0 }.all(field)?;
    constraint.validate().map_err(|cause| field.error(cause))?;
    Ok(constraint)
}

struct Reader {
    /// The hosts so far. They are counted before any list is expanded.
    hosts: usize,
}

impl Reader {
    fn all(&mut self, field: &Field) -> Result<Constraint> {
        let operations = field.entries()?.into_iter().map(|(operator, values)| self.operation(operator, &values));
        Ok(joined(operations.collect::<Result<_>>()?, Constraint::All))
    }

    fn operation(&mut self, operator: &str, field: &Field) -> Result<Constraint> {
        let mut each = |read: fn(&mut Self, &Field) -> Result<Constraint>| -> Result<Vec<_>> {
            field.list()?.iter().map(|value| read(self, value)).collect()
        };
        Ok(match operator {
            "properties" => joined(each(|_, value| property(value))?, Constraint::All),
            "hostlist" => joined(each(Self::hosts)?, Constraint::Any),
            "ranks" => joined(each(|_, value| ranks(value))?, Constraint::Any),
            "or" if !field.list()?.is_empty() => joined(each(Self::all)?, Constraint::Any),
            "and" | "or" => joined(each(Self::all)?, Constraint::All),
            "not" => Constraint::Not(Box::new(joined(each(Self::all)?, Constraint::All))),
            _ => return Err(field.error("unknown operator; use properties, hostlist, ranks, and, or or not")),
        })
    }

    fn hosts(&mut self, field: &Field) -> Result<Constraint> {
        let list: Hostlist = field.parse()?;
        self.hosts += list.len();
        if self.hosts > Resources::MAX_NODES as usize {
            return Err(field.error(format_args!("constraints may name up to {} hosts", Resources::MAX_NODES)));
        }
        Ok(Constraint::Hosts(list.names().collect()))
    }
}

fn joined(mut operands: Vec<Constraint>, join: fn(Vec<Constraint>) -> Constraint) -> Constraint {
    if operands.len() == 1 { operands.remove(0) } else { join(operands) }
}

fn property(field: &Field) -> Result<Constraint> {
    let present = |name: &str| name.parse().map(Constraint::Property).map_err(|cause| field.error(cause));
    match field.text()?.strip_prefix('^') {
        Some(name) => Ok(Constraint::Not(Box::new(present(name)?))),
        None => present(field.text()?),
    }
}

fn ranks(field: &Field) -> Result<Constraint> {
    idset::runs(field.text()?).map(Constraint::Ranks).map_err(|cause| field.error(cause))
}
