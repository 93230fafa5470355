//! Request keys, which make a retried write take effect only once (G3).

use sha2::{Digest, Sha256};

use crate::base::{AllocationId, NodeName, RequestKey, Time, UserName};

/// A hash of one user's request key. A whole day's keys are kept in memory, so their text is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyDigest(pub [u8; 16]);

impl KeyDigest {
    pub fn of(user: &UserName, key: &RequestKey) -> Self {
        let of_user = Sha256::new().chain_update(user.as_str()).chain_update([0]);
        Self::finish(key.with_text(|key| of_user.chain_update(key)))
    }

    /// A hash of this key together with the hash of one request.
    pub fn with_request(self, request: u64) -> Self {
        Self::finish(Sha256::new().chain_update(self.0).chain_update(request.to_be_bytes()))
    }

    fn finish(hash: Sha256) -> Self {
        Self(*hash.finalize().first_chunk().expect("a SHA-256 has 32 bytes"))
    }
}

/// What a write did, so that a retry under the same key gets the same answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdempotencyRecord {
    pub key: KeyDigest,
    /// A hash of the request, which distinguishes a retry from a different request under the same key.
    pub digest: u64,
    pub allocation: Option<AllocationId>,
    pub step: u32,
    /// The nodes and task counts of that step. The allocation forgets them when the step ends, but a retry may come
    /// later.
    pub step_tasks: Vec<(NodeName, u32)>,
}

/// Who was refused, and when. It is kept under a digest of the key and the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusedKey {
    pub user: UserName,
    pub at: Time,
}
