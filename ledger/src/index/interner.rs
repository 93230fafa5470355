//! Lets allocations with equal requests share one copy. A long queue mostly consists of a few parameter sweeps.

use std::sync::Arc;

use imbl::OrdSet;

use crate::base::UserName;
use crate::model::request::{Kind, LogPaths, Request, Resources, Submission};

/// The most values of each type that are remembered. Forgetting one costs only one more copy of it.
const MAX_INTERNED: usize = 1024;

#[derive(Clone, Debug, Default)]
pub(crate) struct Interner {
    requests: OrdSet<Arc<Request>>,
    resources: OrdSet<Arc<Resources>>,
    paths: OrdSet<Arc<LogPaths>>,
    users: OrdSet<UserName>,
}

impl Interner {
    /// An equal submission whose parts are shared with earlier ones.
    pub fn intern(&mut self, submission: &Submission) -> Arc<Submission> {
        let Submission { kind, user, name, key, request, .. } = submission;
        let kind = match kind {
            Kind::BatchJob(paths) => Kind::BatchJob(intern_value(&mut self.paths, paths)),
            other => other.clone(),
        };
        let user = intern_value(&mut self.users, user);
        let request = self.requests.get(request).cloned().unwrap_or_else(|| {
            let mut new = request.clone();
            let resources = intern_value(&mut self.resources, &request.resources);
            if !Arc::ptr_eq(&resources, &request.resources) {
                Arc::make_mut(&mut new).resources = resources;
            }
            intern_value(&mut self.requests, &new)
        });
        Arc::new(Submission { kind, user, name: name.clone(), key: key.clone(), request, ..*submission })
    }
}

fn intern_value<T: Ord + Clone>(interned: &mut OrdSet<T>, value: &T) -> T {
    interned.get(value).cloned().unwrap_or_else(|| {
        if interned.len() == MAX_INTERNED {
            interned.clear();
        }
        interned.insert(value.clone());
        value.clone()
    })
}
