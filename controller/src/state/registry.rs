//! The replicated state beside the ledger: the cluster's version, whom it trusts, and what operators did.

use std::io;
use std::sync::Arc;

use berth_client::Identity;
use berth_proto::v1;
use prost::Message;

use super::effects::Declined;
use super::keys;
use super::tables::{RowChange, Tables};
use crate::schema::store;

/// The rules that this release follows. Members exchange entries only if theirs are the same.
pub const CLUSTER_VERSION: u32 = 3;
/// The version of every group until its first leader raises it.
const FIRST_VERSION: u32 = 1;
/// From this version on, operators' actions are recorded.
const TRUST_VERSION: u32 = 2;
/// From this version on, the rows are in format 2, and replicas keep a digest.
pub(super) const FORMAT_2_VERSION: u32 = 3;

const MAX_ACTIONS: u64 = 1_000_000;

/// Cheap to clone.
#[derive(Clone, Default, PartialEq)]
pub struct Registry {
    pub(crate) general: Arc<store::Registry>,
    pub(crate) signing: Arc<store::Signing>,
}

/// Keeps the CA's key out of any log.
impl std::fmt::Debug for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.general.fmt(f)
    }
}

fn row<M: Message + Default>(tables: &impl Tables, key: &[u8]) -> io::Result<M> {
    Ok(M::decode(&*tables.get(key)?.unwrap_or_default())?)
}

fn check_version(version: u32) -> io::Result<()> {
    if version > CLUSTER_VERSION {
        return Err(io::Error::new(
            io::ErrorKind::Unsupported,
            format!("the cluster is at version {version}, and this release follows up to {CLUSTER_VERSION}"),
        ));
    }
    Ok(())
}

impl Registry {
    pub(super) fn load(tables: &impl Tables) -> io::Result<Self> {
        let general: store::Registry = row(tables, keys::REGISTRY)?;
        check_version(general.version)?;
        Ok(Self { general: Arc::new(general), signing: Arc::new(row(tables, keys::SIGNING)?) })
    }

    pub fn version(&self) -> u32 {
        self.general.version.max(FIRST_VERSION)
    }

    pub(crate) fn revocation(&self, holder: &Identity) -> Option<&v1::Revocation> {
        self.general.revocations.get(&holder.to_string())
    }

    pub(super) fn apply(&mut self, edit: store::Edit, rows: &mut Vec<RowChange>) -> io::Result<Option<Declined>> {
        if edit.follows != self.general.edits {
            return Ok(Some(Declined::OutOfOrder));
        }
        check_version(edit.version)?;
        let general = Arc::make_mut(&mut self.general);
        general.edits += 1;
        general.version = general.version.max(edit.version);
        general.revocations.extend(edit.revocations);
        rows.push((keys::REGISTRY.to_vec(), Some(general.encode_to_vec())));
        if let Some(signing) = edit.signing {
            rows.push((keys::SIGNING.to_vec(), Some(signing.encode_to_vec())));
            self.signing = Arc::new(signing);
        }
        rows.extend(edit.holders.iter().map(|(who, holder)| (keys::holder(who), Some(holder.encode_to_vec()))));
        edit.action.into_iter().for_each(|action| self.record(action, rows));
        Ok(None)
    }

    pub(super) fn record(&mut self, action: v1::Action, rows: &mut Vec<RowChange>) {
        if self.version() < TRUST_VERSION {
            return;
        }
        let general = Arc::make_mut(&mut self.general);
        general.actions += 1;
        let number = general.actions;
        rows.push((keys::action(number), Some(v1::Action { number, ..action }.encode_to_vec())));
        rows.extend(number.checked_sub(MAX_ACTIONS).map(|oldest| (keys::action(oldest), None)));
        rows.push((keys::REGISTRY.to_vec(), Some(general.encode_to_vec())));
    }

    /// Up to `count` of the operators' actions with a number below `before`, newest first.
    pub(crate) fn actions(&self, tables: &impl Tables, before: u64, count: usize) -> io::Result<Vec<v1::Action>> {
        let found = (1..before.min(self.general.actions + 1)).rev().take(count);
        let found = found.map_while(|number| tables.get(&keys::action(number)).transpose());
        found.map(|bytes| Ok(v1::Action::decode(&*bytes?)?)).collect()
    }
}

pub(crate) fn holder(tables: &impl Tables, who: &Identity) -> io::Result<Option<store::Holder>> {
    tables.get(&keys::holder(&who.to_string()))?.map(|bytes| Ok(store::Holder::decode(&*bytes)?)).transpose()
}

pub(crate) fn holders(tables: &impl Tables) -> io::Result<Vec<store::Holder>> {
    tables.scan(keys::HOLDERS).map(|row| Ok(store::Holder::decode(&*row?.1)?)).collect()
}

/// A backup leaves out the CA's key and the tokens, so that it gives nobody a way into the cluster.
pub fn belongs_in_backup(key: &[u8]) -> bool {
    key != keys::SIGNING
}
