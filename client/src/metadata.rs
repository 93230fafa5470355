//! The gRPC metadata that Berth adds to calls, replies and refusals.

use crate::address::Address;

/// Set on each reply of a cluster that signs certificates: the digest of its CAs. A client whose CAs differ asks to
/// renew.
pub const AUTHORITIES_HEADER: &str = "berth-authorities";

/// Set on an operator's call: the reason, for the record of operators' actions.
pub const REASON_HEADER: &str = "berth-why-bin";

pub const MAX_REASON_BYTES: usize = 1024;

/// Present in the refusal of a certificate that was revoked because its holder was removed.
pub const REMOVED_METADATA_KEY: &str = "removed";

pub fn is_removal(refusal: &tonic::Status) -> bool {
    berth_proto::refusal::details(refusal).1.contains_key(REMOVED_METADATA_KEY)
}

/// Set on each reply of a member that knows a leader: the group's addresses, separated by commas.
pub const MEMBERS_HEADER: &str = "berth-members";

/// The members that a reply names. Empty if it names none.
pub fn members_from_metadata(metadata: &tonic::metadata::MetadataMap) -> Vec<Address> {
    let header = metadata.get(MEMBERS_HEADER).and_then(|value| value.to_str().ok()).unwrap_or_default();
    header.split(',').filter_map(|address| address.parse().ok()).collect()
}
