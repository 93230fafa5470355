//! Which fields of an allocation each kind of part holds.

use std::sync::Arc;

use berth_ledger::{AllocationRecord, ArrayProgress, IndexSet, Kind as JobKind, LogPaths, Phase, Placement, Request};
use berth_proto::convert::to_strings;
use berth_proto::v1;
use prost::Message;

use crate::schema::store;
use crate::schema::store::part::Kind;

impl Kind {
    /// The parts that are written whole, and never changed.
    pub(super) const WHOLE: [Self; 4] = [Self::Resources, Self::Texts, Self::Lists, Self::Shares];
    /// The sets of an array's progress, which are changed a page at a time.
    pub(super) const PAGED: [Self; 4] = [Self::Waiting, Self::Succeeded, Self::Failed, Self::Skipped];

    /// Whether tasks may name their array's part of this kind.
    pub(super) fn is_lent(self) -> bool {
        matches!(self, Self::Resources | Self::Texts)
    }

    /// `None` unless this is a paged kind, and the allocation is an array.
    pub(super) fn set_of(self, allocation: &AllocationRecord) -> Option<&IndexSet> {
        let ArrayProgress { waiting, succeeded, failed, skipped, .. } = allocation.progress.as_deref()?;
        Self::PAGED
            .into_iter()
            .zip([waiting, succeeded, failed, skipped])
            .find_map(|(kind, set)| (kind == self).then_some(set))
    }

    pub(super) fn put_set(self, allocation: &mut AllocationRecord, new: IndexSet) {
        match (self, &mut allocation.progress) {
            (Self::Waiting, Some(progress)) => progress.waiting = new,
            (Self::Succeeded, Some(progress)) => progress.succeeded = new,
            (Self::Failed, Some(progress)) => progress.failed = new,
            (Self::Skipped, Some(progress)) => progress.skipped = new,
            _ => {}
        }
    }

    /// Whether a part that was written for `old` serves for `new` too.
    pub(super) fn carries_over(self, old: &AllocationRecord, new: &AllocationRecord) -> bool {
        let [was, is] = [old, new].map(|allocation| &allocation.request().options);
        match self {
            Self::Shares => old.placement().map(|old| &old.shares) == new.placement().map(|new| &new.shares),
            Self::Waiting | Self::Succeeded | Self::Failed | Self::Skipped => true,
            _ if Arc::ptr_eq(&old.submission, &new.submission) => true,
            Self::Resources => old.request().resources == new.request().resources,
            Self::Texts => {
                (&old.submission.kind, &was.comment, &was.shared_with)
                    == (&new.submission.kind, &is.comment, &is.shared_with)
            }
            // An array's indices never change.
            Self::Lists => was.dependencies.items == is.dependencies.items,
        }
    }

    /// The value of a whole part's row.
    pub(super) fn encode(self, allocation: &AllocationRecord) -> Vec<u8> {
        let Request { resources, options, .. } = allocation.request();
        let with_terms = |terms| store::Submission {
            request: Some(v1::Request { terms: Some(terms), ..Default::default() }),
            ..Default::default()
        };
        match self {
            Self::Resources => v1::Resources::with_node_ranges(resources).encode_to_vec(),
            Self::Texts => {
                let (comment, shared_with) = (options.comment.clone(), to_strings(&options.shared_with));
                let mut texts = with_terms(v1::Terms { comment, shared_with, ..Default::default() });
                if let JobKind::BatchJob(paths) = &allocation.submission.kind {
                    (texts.log_files, texts.directory) = (Some((&**paths).into()), paths.directory.clone());
                }
                texts.encode_to_vec()
            }
            Self::Lists => {
                let dependencies = options.dependencies.items.iter().copied().map(Into::into).collect();
                let indices = options.array.as_ref().map(|array| v1::Runs::from(&array.indices));
                let array = indices.map(|indices| v1::Array { indices: Some(indices), throttle: None });
                with_terms(v1::Terms { dependencies, array, ..Default::default() }).encode_to_vec()
            }
            Self::Shares => {
                let shares = allocation.placement().into_iter().flat_map(|placement| placement.shares.iter());
                store::Placement { shares: shares.map(Into::into).collect(), ..Default::default() }.encode_to_vec()
            }
            Self::Waiting | Self::Succeeded | Self::Failed | Self::Skipped => Vec::new(),
        }
    }

    /// Empties the fields that this kind holds.
    pub(super) fn leave_out(self, allocation: &mut AllocationRecord) {
        fn request_of(allocation: &mut AllocationRecord) -> &mut Request {
            Arc::make_mut(&mut Arc::make_mut(&mut allocation.submission).request)
        }
        match self {
            Self::Resources => request_of(allocation).resources = Arc::default(),
            Self::Texts => {
                let options = &mut request_of(allocation).options;
                (options.comment, options.shared_with) = Default::default();
                if let JobKind::BatchJob(paths) = &mut Arc::make_mut(&mut allocation.submission).kind {
                    *paths = Arc::new(LogPaths::default());
                }
            }
            Self::Lists => {
                let options = &mut request_of(allocation).options;
                options.dependencies.items = Vec::new();
                options.array.iter_mut().for_each(|array| array.indices = IndexSet::default());
            }
            Self::Shares => {
                let placement = match &mut allocation.phase {
                    Phase::Booked(placement) => placement,
                    Phase::Running(run) | Phase::Releasing(run, _) | Phase::Ended { run: Some(run), .. } => {
                        &mut run.placement
                    }
                    Phase::Queued | Phase::Ended { run: None, .. } => return,
                };
                let claims = placement.claims.clone();
                *placement = Arc::new(Placement { shares: Default::default(), claims, ..**placement });
            }
            Self::Waiting | Self::Succeeded | Self::Failed | Self::Skipped => {
                self.put_set(allocation, IndexSet::default())
            }
        }
    }
}
