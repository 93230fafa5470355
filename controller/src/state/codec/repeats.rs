//! An entry that updates or requeues many tasks of an array carries their resources once.

use std::sync::Arc;

use berth_ledger::{Action, AllocationId, AllocationRecord, Change, Resources, Submission};
use berth_proto::convert::InvalidMessage;

use super::allocation::checked;
use crate::schema::store;
use crate::schema::store::change::Change as Stored;
use crate::schema::store::update::Action as StoredAction;

fn submission_of(change: &Change) -> Option<&Submission> {
    match change {
        Change::RequeueEnded(ended) => Some(&ended.submission),
        Change::Update { action: Action::Amend(new), .. } => Some(new),
        _ => None,
    }
}

fn with_resources(submission: &Submission, resources: Arc<Resources>) -> Submission {
    let mut changed = submission.clone();
    Arc::make_mut(&mut changed.request).resources = resources;
    changed
}

pub(super) fn encode_changes(changes: &[Change]) -> Vec<store::Change> {
    let (mut previous, mut encoded) = (None, Vec::with_capacity(changes.len()));
    for change in changes {
        let repeats = submission_of(change).is_some_and(|it| {
            let resources = &it.request.resources;
            previous.replace(resources) == Some(resources)
        });
        let flagged = |bare: &Submission| store::Submission { repeats_resources: true, ..bare.into() };
        let stored = match change {
            Change::RequeueEnded(ended) if repeats => {
                let submission = with_resources(&ended.submission, Arc::default()).into();
                let bare = AllocationRecord { submission, ..AllocationRecord::clone(ended) };
                Stored::RequeueEnded(store::Allocation {
                    submission: Some(flagged(&bare.submission)),
                    ..(&bare).into()
                })
            }
            &Change::Update { id, version, action: Action::Amend(ref new) } if repeats => {
                let action = Some(StoredAction::Amend(flagged(&with_resources(new, Arc::default()))));
                Stored::Update(store::Update { id: id.0, version, action })
            }
            whole => {
                encoded.push(whole.into());
                continue;
            }
        };
        encoded.push(store::Change { change: Some(stored) });
    }
    encoded
}

pub(super) fn decode_changes(stored: Vec<store::Change>) -> Result<Vec<Change>, InvalidMessage> {
    let (mut previous, mut changes) = (None::<Arc<Resources>>, Vec::with_capacity(stored.len()));
    for store::Change { change } in stored {
        let change = match (change, previous.clone()) {
            (Some(Stored::RequeueEnded(ended)), Some(resources))
                if ended.submission.as_ref().is_some_and(|it| it.repeats_resources) =>
            {
                let mut record = AllocationRecord::try_from(ended)?;
                record.submission = with_resources(&record.submission, resources).into();
                Change::RequeueEnded(checked(record)?.into())
            }
            (
                Some(Stored::Update(store::Update { id, version, action: Some(StoredAction::Amend(new)) })),
                Some(resources),
            ) if new.repeats_resources => {
                let action = Action::Amend(with_resources(&new.try_into()?, resources).into());
                Change::Update { id: AllocationId(id), version, action }
            }
            (change, _) => store::Change { change }.try_into()?,
        };
        previous = submission_of(&change).map(|it| it.request.resources.clone()).or(previous);
        changes.push(change);
    }
    Ok(changes)
}
