//! Parts of a fleet in Flux's terms: vertices, R and JGF, and the counts of `flux resource list`.

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::text::{escape, joined, or_empty};
use berth_formats::flux::{ResourceListRow, ResourceState, SelectedVertex, Selection};
use berth_formats::hostlist;
use berth_ledger::{Claims, Fleet, Share, Window};
use berth_proto::convert::{self, decode_each};
use berth_proto::v1;
use clap::ValueEnum;
use serde_json::{Value, json};

use super::format::table;
use super::report::Report;

const CANNOT_PRINT: &str = "cannot print the allocation";

/// Flux's formats for a set of resources. Both are JSON.
#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// Flux's resource set, version 1
    R,
    /// Fluxion's resource graph
    Jgf,
}

impl Format {
    pub fn of(self, selection: &Selection, window: Option<Window>) -> Value {
        match self {
            Self::R => selection.to_r(window),
            Self::Jgf => selection.to_jgf(),
        }
    }

    pub fn of_allocation(self, allocation: &v1::Allocation, fleet: &Fleet) -> Result<Value> {
        let time = |at| convert::time("window", at).ok();
        let window = allocation.start.and_then(time).zip(allocation.end.and_then(time));
        let window = window.filter(|(start, end)| start < end).map(|(start, end)| Window { start, end });
        if allocation.nodes.is_empty() {
            return Err(Failure::failed("it holds nothing, since it has no window").at(CANNOT_PRINT));
        }
        Ok(self.of(&held_by(allocation, fleet)?, window))
    }
}

pub fn held_by<'a>(allocation: &v1::Allocation, fleet: &'a Fleet) -> Result<Selection<'a>> {
    let shares: Vec<Share> = decode_each(allocation.nodes.clone()).context(CANNOT_PRINT)?;
    let pools = decode_each(allocation.pools.clone());
    let groups = decode_each(allocation.groups.clone());
    let claims = Claims { pools: pools.context(CANNOT_PRINT)?, groups: groups.context(CANNOT_PRINT)? };
    Selection::from_allocation(fleet, &shares, &claims).context(CANNOT_PRINT)
}

pub fn vertex_json(path: &str, count: u64, exclusive: bool) -> Value {
    json!({"path": path, "count": count, "exclusive": exclusive})
}

pub fn vertices_json(selection: &Selection) -> Value {
    selection
        .vertices()
        .map(|selected| vertex_json(selected.vertex.path.as_str(), selected.count, selected.exclusive))
        .collect()
}

impl Report for Selection<'_> {
    fn json(&self) -> Value {
        json!({"vertices": vertices_json(self)})
    }

    /// Neighbouring vertices of the same parent, type and size share a line.
    fn text(&self) -> String {
        let likeness =
            |SelectedVertex { vertex, count, .. }: &SelectedVertex| (vertex.path.parent(), vertex.kind.clone(), *count);
        let row = |run: &[SelectedVertex]| {
            let SelectedVertex { vertex, count, .. } = run[0];
            let names =
                hostlist::compress(run.iter().filter_map(|selected| selected.vertex.path.as_str().rsplit('/').next()));
            let path = format!("{}/{names}", or_empty(vertex.path.parent()));
            [path, vertex.kind.to_string(), format!("{count} {}", vertex.unit).trim_end().to_owned()]
        };
        let vertices = Vec::from_iter(self.vertices());
        table(["PATH", "TYPE", "SIZE"], vertices.chunk_by(|a, b| likeness(a) == likeness(b)).map(row))
    }
}

pub fn claim_json(claim: &v1::Claim) -> Value {
    json!({"path": claim.path, "type": claim.r#type, "amount": claim.amount, "exclusive": claim.exclusive})
}

/// A table of an allocation's pools and groups, after a blank line. Empty if it has none.
pub fn claims(allocation: &v1::Allocation) -> String {
    let row = |claim: &v1::Claim| {
        let tenure = if claim.exclusive { "exclusive" } else { "shared" };
        [claim.path.clone(), claim.r#type.clone(), claim.amount.to_string(), tenure.to_owned()]
    };
    match Vec::from_iter(allocation.groups.iter().chain(&allocation.pools).map(row)) {
        rows if rows.is_empty() => String::new(),
        rows => format!("\n{}", table(["POOL OR GROUP", "TYPE", "AMOUNT", "HELD"], rows)),
    }
}

pub struct Summary(pub Vec<(ResourceState, ResourceListRow)>);

fn state_name(state: ResourceState) -> String {
    or_empty(state.to_possible_value().as_ref().map(|value| value.get_name()))
}

fn node_list(row: &ResourceListRow) -> String {
    hostlist::compress(row.nodes.iter().map(|name| name.as_str()))
}

impl Report for Summary {
    fn json(&self) -> Value {
        let row = |(state, row): &(ResourceState, ResourceListRow)| {
            json!({
                "state": state_name(*state),
                "properties": convert::to_strings(&row.properties),
                "nnodes": row.nodes.len(),
                "ncores": row.cores,
                "ngpus": row.gpus,
                "nodelist": node_list(row),
            })
        };
        self.0.iter().map(row).collect()
    }

    /// This keeps Flux's layout, because scripts split it by column. Properties are never truncated.
    fn text(&self) -> String {
        let cells = |(state, row): &(ResourceState, ResourceListRow)| {
            let [nodes, cores, gpus] = [row.nodes.len() as u64, row.cores, row.gpus].map(|count| count.to_string());
            [state_name(*state), joined(&row.properties, ","), nodes, cores, gpus, node_list(row)]
        };
        let header = ["STATE", "PROPERTIES", "NNODES", "NCORES", "NGPUS", "NODELIST"].map(String::from);
        let rows = Vec::from_iter([header].into_iter().chain(self.0.iter().map(cells)));
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        let has_properties = self.0.iter().any(|(_, row)| !row.properties.is_empty());
        let has_gpus = self.0.iter().any(|(_, row)| row.gpus > 0);
        let line = |[state, properties, nodes, cores, gpus, names]: &[String; 6]| {
            let cells = [
                Some(format!("{state:>10}")),
                has_properties.then(|| format!("{properties:<0$}", width(1))),
                Some(format!("{nodes:>6} {cores:>0$}", width(3))),
                has_gpus.then(|| format!("{gpus:>0$}", width(4))),
                Some(escape(names)),
            ];
            joined(cells.into_iter().flatten(), " ").trim_end().to_owned() + "\n"
        };
        rows.iter().map(line).collect()
    }
}
