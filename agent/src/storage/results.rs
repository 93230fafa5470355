//! The last report of each forgotten attempt. A ledger that is restored from a backup asks for these.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use berth_proto::v1;
use berth_proto::v1::attempt_report::StepReport;
use prost::Message;

use super::attempt_store::AttemptStore;
use crate::Error;
use crate::os::files::{self, Durability};
use crate::reconciler::AttemptKey;

/// Results are small, so they outlast the output.
const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_KEPT: usize = 20_000;
/// Half of what a controller takes in one heartbeat.
const MAX_REPORTED_BYTES: usize = 2 << 20;

impl AttemptStore {
    pub(super) fn results_folder(&self) -> PathBuf {
        self.0.with_file_name("results")
    }

    fn result_file(&self, attempt: AttemptKey) -> PathBuf {
        self.results_folder().join(attempt.to_string())
    }

    /// It is not synced, because the job's ending has been, and can stand in for it.
    pub fn store_result(&self, attempt: AttemptKey, result: &v1::AttemptReport) -> Result<(), Error> {
        files::store(&self.result_file(attempt), result, Durability::SurvivesRestart)
    }

    /// The results of `wanted`, and then the newest others from before `epoch`, as many as fit in a report. One that
    /// cannot be read is left out, and the leader then does not run its job again by itself.
    pub fn results(&self, epoch: u64, wanted: &[AttemptKey]) -> Vec<v1::AttemptReport> {
        let own =
            wanted.iter().filter_map(|&key| load(&self.result_file(key)).or_else(|| self.result_from_ending(key)));
        let is_other =
            |result: &v1::AttemptReport| result.id.is_some_and(|id| id.epoch < epoch && !wanted.contains(&id.into()));
        let others = self.newest_results().unwrap_or_default().into_iter().filter_map(|(_, path)| load(&path));
        let mut bytes = 0;
        let fits = |result: &v1::AttemptReport| {
            bytes += result.encoded_len();
            bytes <= MAX_REPORTED_BYTES
        };
        own.chain(others.filter(is_other)).take_while(fits).collect()
    }

    /// Rebuilds a result that was lost to a power cut or a full disk.
    fn result_from_ending(&self, attempt: AttemptKey) -> Option<v1::AttemptReport> {
        let folder = Some(self.folder(attempt)).filter(|folder| !folder.record().exists())?;
        let steps = vec![StepReport { number: 0, ending: Some(folder.ending(0).ok()??) }];
        Some(v1::AttemptReport { id: Some(attempt.into()), steps, released: true, ..Default::default() })
    }

    fn newest_results(&self) -> Result<Vec<(SystemTime, PathBuf)>, Error> {
        let dated = |path: PathBuf| Some((fs::metadata(&path).and_then(|found| found.modified()).ok()?, path));
        let mut results = Vec::from_iter(files::entries(&self.results_folder())?.into_iter().filter_map(dated));
        results.sort_by_key(|(written, _)| Reverse(*written));
        Ok(results)
    }

    pub(super) fn prune_results(&self, now: SystemTime) -> Result<(), Error> {
        for (rank, (written, path)) in self.newest_results()?.into_iter().enumerate() {
            if rank >= MAX_KEPT || now.duration_since(written).is_ok_and(|age| age > MAX_AGE) {
                files::remove_if_present(&path)?;
            }
        }
        Ok(())
    }
}

fn load(path: &Path) -> Option<v1::AttemptReport> {
    let mut result = files::load::<v1::AttemptReport>(path).ok()?.filter(|result| result.id.is_some())?;
    result.sanitize();
    Some(result)
}
