//! The paths of one batch job's output files.

use super::record::AllocationRecord;
use crate::model::request::{LogPathContext, LogPaths};

impl LogPaths {
    /// Gives absolute paths. `%N` stays as it is until the job has nodes.
    pub fn expand(&self, allocation: &AllocationRecord) -> Self {
        let context = LogPathContext::for_script(allocation);
        let absolute = |pattern: &String| match context.expand(pattern) {
            path if pattern.starts_with('/') => path,
            path => format!("{}/{path}", self.directory.trim_end_matches('/')),
        };
        Self { stdout: absolute(&self.stdout), stderr: self.stderr.as_ref().map(absolute), ..self.clone() }
    }
}

impl<'a> LogPathContext<'a> {
    fn for_script(allocation: &'a AllocationRecord) -> Self {
        let (user, name) = (allocation.submission.user.as_str(), allocation.submission.name.as_str());
        let node = allocation.placement().and_then(|placement| Some(placement.shares.first()?.node.as_str()));
        let (task, is_whole_array) = (allocation.request().options.task, allocation.progress.is_some());
        Self { id: allocation.id.0, user, name, node, task, is_whole_array, ..Self::default() }
    }
}
