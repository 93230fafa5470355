//! Lets allocations that ask for the same thing share one copy of it. Most of a long queue is a few sweeps.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::UserName;
use crate::model::request::{Kind, LogPaths, Request, Submission};

/// Of each kind. Forgetting them costs only one more copy of each.
const MAX_INTERNED: usize = 1024;

#[derive(Clone, Debug, Default)]
pub(crate) struct Interner {
    requests: BTreeSet<Arc<Request>>,
    paths: BTreeSet<Arc<LogPaths>>,
    users: BTreeSet<UserName>,
}

impl Interner {
    /// An equal submission.
    pub fn intern(&mut self, submission: &Submission) -> Arc<Submission> {
        let Submission { kind, user, name, key, request, .. } = submission;
        let kind = match kind {
            Kind::BatchJob(paths) => Kind::BatchJob(intern_value(&mut self.paths, paths)),
            other => other.clone(),
        };
        let (user, request) = (intern_value(&mut self.users, user), intern_value(&mut self.requests, request));
        Arc::new(Submission { kind, user, name: name.clone(), key: key.clone(), request, ..*submission })
    }
}

fn intern_value<T: Ord + Clone>(known: &mut BTreeSet<T>, value: &T) -> T {
    known.get(value).cloned().unwrap_or_else(|| {
        if known.len() == MAX_INTERNED {
            known.clear();
        }
        known.insert(value.clone());
        value.clone()
    })
}
