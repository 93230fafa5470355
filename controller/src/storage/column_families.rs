//! The stored format's version, and the names of RocksDB's column families and keys.

/// The version of the data folder, of snapshots and of backups.
pub const FORMAT: u32 = 2;

pub(super) const LOG: &str = "log";
/// One of these holds the tables. A snapshot is unpacked into the other, and a single write then swaps them.
pub(super) const TABLE_SETS: [&str; 2] = ["tables-0", "tables-1"];

// Keys of the default column family: this replica's own facts.
pub(super) const VOTE: &[u8] = b"vote";
pub(super) const PURGED: &[u8] = b"purged";
pub(super) const POSITION: &[u8] = b"position";
pub(super) const SNAPSHOT_TAKEN: &[u8] = b"snapshot-taken";
pub(super) const TABLE_SET: &[u8] = b"table-set";
pub(super) const PEER_MARKS: &[u8] = b"peer-marks";
