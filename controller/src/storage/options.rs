//! How RocksDB is set up, so that its memory, files and disk use are bounded.

use rocksdb::{DBCompressionType, DBRecoveryMode, Options};

pub fn options() -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    // Without this, losing a closed log file, or the end of one, would look like records that were never written.
    options.set_track_and_verify_wals_in_manifest(true);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(8 << 20);
    options.set_max_write_buffer_number(4);
    options.set_max_total_wal_size(64 << 20);
    options.set_max_open_files(256);
    // RocksDB's own log and its manifest grow with every flush, until a restart or until they reach these sizes.
    options.set_max_log_file_size(1 << 20);
    options.set_keep_log_file_num(2);
    options.set_max_manifest_file_size(64 << 10);
    options
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn rocksdb_starts_its_own_records_afresh_without_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let db = rocksdb::DB::open(&super::options(), &folder).unwrap();
        let manifest = || fs::read(folder.path().join("CURRENT")).unwrap();
        let has_old_log = || {
            let mut names = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name());
            names.any(|name| name.to_string_lossy().starts_with("LOG.old"))
        };
        let first = manifest();
        let mut flushes = (0..2000).map(|_| db.put("key", "value").and_then(|()| db.flush()).unwrap());
        assert!(flushes.any(|()| manifest() != first && has_old_log()));
    }
}
