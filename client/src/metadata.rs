//! The gRPC metadata that Berth adds to calls, replies and refusals.

use crate::address::Address;

/// On each reply of a cluster that signs: the digest of its CAs. A client that has others asks to renew.
pub const AUTHORITIES_HEADER: &str = "berth-authorities";

/// On an operator's call: why, for the record.
pub const REASON_HEADER: &str = "berth-why-bin";

pub const MAX_REASON_BYTES: usize = 1024;

/// In the refusal of a certificate that was revoked because its holder was removed.
pub const REMOVED_METADATA_KEY: &str = "removed";

pub fn is_removal(refusal: &tonic::Status) -> bool {
    berth_proto::refusal::details(refusal).1.contains_key(REMOVED_METADATA_KEY)
}

/// On each reply of a member that follows a leader: the group's addresses, with commas between.
pub const MEMBERS_HEADER: &str = "berth-members";

/// Empty if the reply has none.
pub fn members_from_metadata(metadata: &tonic::metadata::MetadataMap) -> Vec<Address> {
    let header = metadata.get(MEMBERS_HEADER).and_then(|value| value.to_str().ok()).unwrap_or_default();
    header.split(',').filter_map(|address| address.parse().ok()).collect()
}
