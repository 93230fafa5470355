//! Decodes a stored allocation, with the parts that it names.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use berth_ledger::{Allocation, AllocationRecord, Resources};
use berth_proto::v1;
use prost::Message;

use super::pages;
use crate::schema::store;
use crate::schema::store::Part;
use crate::schema::store::part::Kind;
use crate::state::codec::checked;
use crate::state::keys;
use crate::state::tables::{Tables, decode, invalid};

const MAX_RESOURCES_KEPT: usize = 16;

/// Allocations that one reader decodes share the resources that they name.
pub struct Reader<'a, T: ?Sized> {
    tables: &'a T,
    /// By the key of their row.
    resources: BTreeMap<Vec<u8>, Arc<Resources>>,
}

impl<'a, T: Tables + ?Sized> Reader<'a, T> {
    pub fn new(tables: &'a T) -> Self {
        Self { tables, resources: BTreeMap::new() }
    }

    pub fn allocation(&mut self, bytes: &[u8]) -> io::Result<Allocation> {
        checked(self.record(bytes)?.0).map_err(invalid)
    }

    /// The allocation without the checks for completeness, and the parts that it names.
    pub fn record(&mut self, bytes: &[u8]) -> io::Result<(AllocationRecord, Vec<Part>)> {
        let mut stored = store::Allocation::decode(bytes)?;
        let parts = std::mem::take(&mut stored.parts);
        for part in &parts {
            match part.kind() {
                Kind::Texts | Kind::Lists => stored.submission.get_or_insert_default().merge(&*self.row(part)?)?,
                Kind::Shares => stored.placement.get_or_insert_default().merge(&*self.row(part)?)?,
                Kind::Resources | Kind::Waiting | Kind::Succeeded | Kind::Failed | Kind::Skipped => {}
            }
        }
        let mut record = AllocationRecord::try_from(stored).map_err(invalid)?;
        for part in &parts {
            match part.kind() {
                Kind::Resources => {
                    Arc::make_mut(&mut Arc::make_mut(&mut record.submission).request).resources =
                        self.resources(part)?;
                }
                kind @ (Kind::Waiting | Kind::Succeeded | Kind::Failed | Kind::Skipped) => {
                    kind.put_set(&mut record, pages::read(self.tables, part)?);
                }
                Kind::Texts | Kind::Lists | Kind::Shares => {}
            }
        }
        Ok((record, parts))
    }

    fn resources(&mut self, part: &Part) -> io::Result<Arc<Resources>> {
        let key = keys::part(part);
        if let Some(known) = self.resources.get(&key) {
            return Ok(known.clone());
        }
        let resources = Arc::new(decode::<v1::Resources, Resources>(&self.row(part)?)?);
        if self.resources.len() == MAX_RESOURCES_KEPT {
            self.resources.clear();
        }
        self.resources.insert(key, resources.clone());
        Ok(resources)
    }

    fn row(&self, part: &Part) -> io::Result<Vec<u8>> {
        self.tables.get(&keys::part(part))?.ok_or_else(|| {
            let text = format!("a row of allocation {} is missing: {}", part.owner, part.kind().as_str_name());
            io::Error::new(io::ErrorKind::InvalidData, text)
        })
    }
}
