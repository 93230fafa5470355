//! What an allocation can be looked up by. To add an index, add a term here and a condition to `query::Filter`.

use berth_ledger::{AllocationId, AllocationRecord};
use berth_proto::v1;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// An allocation with more nodes and GPUs than this has [`Term::WIDE`] in place of a term for each.
const MAX_DEVICE_TERMS: usize = 64;

/// A hash of one fact, such as "its user is ana". Terms are stored, so a fact's hash must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term(pub(super) u64);

impl Term {
    /// It may hold any node or GPU.
    pub const WIDE: Self = Self(0);

    fn new(field: u8, value: impl AsRef<[u8]>) -> Self {
        Self(xxh3_64_with_seed(value.as_ref(), field.into()))
    }

    pub fn id(id: AllocationId) -> Self {
        Self::new(b'i', id.0.to_be_bytes())
    }

    pub fn user(name: &str) -> Self {
        Self::new(b'u', name)
    }

    pub fn account(name: &str) -> Self {
        Self::new(b'a', name)
    }

    pub fn name(name: &str) -> Self {
        Self::new(b'n', name)
    }

    /// It is this array, or one of its tasks.
    pub fn array(id: AllocationId) -> Self {
        Self::new(b'A', id.0.to_be_bytes())
    }

    pub fn within(reservation: AllocationId) -> Self {
        Self::new(b'w', reservation.0.to_be_bytes())
    }

    pub fn state(state: v1::State) -> Self {
        Self::new(b's', i32::from(state).to_be_bytes())
    }

    /// Nearly everything is a job, so that kind has no term.
    pub fn kind(kind: v1::Kind) -> Option<Self> {
        (kind != v1::Kind::Job).then(|| Self::new(b'k', i32::from(kind).to_be_bytes()))
    }

    pub fn node(name: &str) -> Self {
        Self::new(b'N', name)
    }

    pub fn gpu(uuid: &str) -> Self {
        Self::new(b'g', uuid)
    }

    pub fn of_state(allocation: &AllocationRecord) -> Self {
        Self::state(allocation.state().into())
    }

    /// The terms that change only with its submission.
    pub fn of_submission(allocation: &AllocationRecord) -> impl Iterator<Item = Self> + use<> {
        let (submission, options) = (&allocation.submission, &allocation.request().options);
        let own_array = allocation.progress.is_some().then_some(allocation.id);
        let terms = [
            Some(Self::user(submission.user.as_str())),
            Some(Self::name(submission.name.as_str())),
            options.account.as_ref().map(|account| Self::account(account.as_str())),
            options.task.map(|task| task.array).or(own_array).map(Self::array),
            options.within.map(Self::within),
            Self::kind(v1::Kind::of(allocation)),
        ];
        terms.into_iter().flatten()
    }

    /// Every term but that of its id.
    pub fn all_of(allocation: &AllocationRecord) -> Vec<Self> {
        let shares = allocation.placement().into_iter().flat_map(|placement| &placement.shares);
        let devices = shares.flat_map(|share| {
            share.gpus.iter().map(|gpu| Self::gpu(gpu.uuid.as_str())).chain([Self::node(share.node.as_str())])
        });
        let mut terms = Vec::from_iter(devices.take(MAX_DEVICE_TERMS + 1));
        if terms.len() > MAX_DEVICE_TERMS {
            terms = vec![Self::WIDE];
        }
        terms.extend(Self::of_submission(allocation).chain([Self::of_state(allocation)]));
        terms
    }
}
