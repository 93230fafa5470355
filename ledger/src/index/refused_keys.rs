//! Writes that were refused, so that a try of one that is still on its way cannot take effect (G3).

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{Time, UserName};
use crate::model::keys::{KeyDigest, RefusedKey};

#[derive(Clone, Debug, Default)]
pub(crate) struct RefusedKeys {
    pub by_digest: BTreeMap<KeyDigest, RefusedKey>,
    /// Oldest first. One user's flood pushes out only their own.
    pub by_user: BTreeMap<UserName, BTreeSet<(Time, KeyDigest)>>,
}
