//! The running digest of all that a replica has applied. Replicas that agree have the same one at the same index.

use berth_ledger::AllocationId;
use berth_proto::v1;
use prost::Message;
use xxhash_rust::xxh3::Xxh3;

use super::keys;
use super::replicated::State;
use super::tables::RowChange;
use crate::schema::store;

fn add(hash: &mut Xxh3, bytes: Option<&[u8]>) {
    hash.update(&bytes.map_or(u64::MAX, |bytes| bytes.len() as u64).to_be_bytes());
    hash.update(bytes.unwrap_or_default());
}

impl State {
    /// Adds one proposal's rows to the digest, and the digest to those rows.
    pub(super) fn extend_digest(&mut self, rows: &mut Vec<RowChange>) {
        let mut hash = Xxh3::new();
        hash.update(&self.digest.to_be_bytes());
        for (key, value) in rows.iter() {
            add(&mut hash, Some(key));
            add(&mut hash, value.as_deref());
        }
        self.digest = hash.digest();
        rows.push((keys::DIGEST.to_vec(), Some(self.digest.to_be_bytes().into())));
    }

    /// Starts the digest from the live ledger, so that replicas which differed before an upgrade are caught too.
    ///
    /// It encodes the ledger afresh, since the stored bytes depend on which release applied each entry.
    pub(super) fn start_digest(&mut self) {
        let (ledger, mut hash) = (&self.ledger, Xxh3::new());
        let whole =
            [self.header_row().1.unwrap_or_default(), v1::Graph::from(&**ledger.fleet().graph()).encode_to_vec()];
        let nodes = ledger.fleet().nodes().map(|node| store::Node::from(&**node).encode_to_vec());
        let live = ledger
            .allocations_from(AllocationId(0))
            .map(|allocation| store::Allocation::from(&***allocation).encode_to_vec());
        whole.into_iter().chain(nodes).chain(live).for_each(|bytes| add(&mut hash, Some(&bytes)));
        self.digest = hash.digest();
    }
}
