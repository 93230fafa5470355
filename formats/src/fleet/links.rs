//! The `links` of a `[[nodes]]` table.

use std::collections::BTreeMap;

use berth_ledger::{BitSet, GpuLink, GpuLinks};
use serde::Deserialize;
use toml::Spanned;

use crate::idset;
use crate::settings::{Document, TomlError};
use crate::text::quoted;

/// In one file. A few words can link 32,640 pairs.
const MAX_PAIRS: usize = 1 << 20;

/// Joins every two of `gpus`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { gpus = "0-3", link = "NV12" }"#)]
pub(super) struct LinksEntry {
    gpus: Spanned<String>,
    link: Spanned<String>,
}

/// Tables that list the same links share them.
#[derive(Default)]
pub(super) struct LinksCache {
    by_entries: BTreeMap<Vec<(BitSet, GpuLink)>, GpuLinks>,
    pairs: usize,
}

impl LinksCache {
    pub(super) fn read(
        &mut self,
        document: Document,
        entries: &[LinksEntry],
        gpus: usize,
    ) -> Result<GpuLinks, TomlError> {
        let read = |entry: &LinksEntry| {
            let link = |text: &String| text.trim().parse().map_err(|cause| format!("{}: {cause}", quoted(text)));
            let joined = document.read("nodes.links.gpus", &entry.gpus, |text| joined(text, gpus))?;
            Ok((joined, document.read("nodes.links.link", &entry.link, link)?))
        };
        let groups: Vec<(BitSet, GpuLink)> = entries.iter().map(read).collect::<Result<_, TomlError>>()?;
        if let Some(known) = self.by_entries.get(&groups) {
            return Ok(known.clone());
        }
        for (entry, (joined, _)) in entries.iter().zip(&groups) {
            self.pairs += (joined.len() * (joined.len() - 1) / 2) as usize;
            if self.pairs > MAX_PAIRS {
                let cause = format!("the file's different lists of links join more than {MAX_PAIRS} pairs");
                return Err(document.error_at_value("nodes.links.gpus", &entry.gpus, cause));
            }
        }
        let pairs = groups.iter().flat_map(|(joined, link)| {
            joined.iter().flat_map(move |one| joined.iter().map(move |other| (one, other, *link)))
        });
        let links: GpuLinks = pairs.collect();
        self.by_entries.insert(groups, links.clone());
        Ok(links)
    }
}

fn joined(text: &str, gpus: usize) -> Result<BitSet, String> {
    let joined = idset::parse(text).map_err(|error| error.to_string())?;
    let missing = joined.iter().find(|&gpu| gpu as usize >= gpus);
    match missing {
        Some(gpu) => Err(format!("there is no GPU {gpu}; the node has {gpus}, counted from 0")),
        None if joined.len() < 2 => Err("a link joins two GPUs or more, such as 0,1 or 0-3".to_owned()),
        None => Ok(joined),
    }
}
