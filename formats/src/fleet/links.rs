//! The `links` of a `[[nodes]]` table.

use std::collections::BTreeMap;

use berth_ledger::{BitSet, GpuLink, GpuLinks};
use serde::Deserialize;
use toml::Spanned;

use super::error::ValueError;
use crate::idset;
use crate::settings::{Document, TomlError};

/// The limit for one file. It needs one, since a single short entry can link 32,640 pairs.
const MAX_PAIRS: usize = 1 << 20;

/// Links every pair among `gpus`.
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
            let link = |text: &String| {
                text.trim().parse().map_err(|cause| ValueError::InvalidLink { text: text.clone(), cause })
            };
            let joined = document.read("nodes.links.gpus", &entry.gpus, |text| joined_gpus(text, gpus))?;
            Ok((joined, document.read("nodes.links.link", &entry.link, link)?))
        };
        let groups: Vec<(BitSet, GpuLink)> = entries.iter().map(read).collect::<Result<_, TomlError>>()?;
        if let Some(known) = self.by_entries.get(&groups) {
            return Ok(known.clone());
        }
        for (entry, (joined, _)) in entries.iter().zip(&groups) {
            self.pairs += (joined.len() * (joined.len() - 1) / 2) as usize;
            if self.pairs > MAX_PAIRS {
                let cause = ValueError::TooManyLinks { max: MAX_PAIRS };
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

fn joined_gpus(text: &str, gpus: usize) -> Result<BitSet, ValueError> {
    let joined = idset::parse(text)?;
    let missing = joined.iter().find(|&gpu| gpu as usize >= gpus);
    match missing {
        Some(gpu) => Err(ValueError::NoSuchGpu { gpu, count: gpus }),
        None if joined.len() < 2 => Err(ValueError::LinkTooSmall),
        None => Ok(joined),
    }
}
