//! What outlives an allocation, in its stored form: its result for the jobs that depend on it, and its payers' charges.

use berth_ledger::{AllocationId, Charge, DependencyResult, Payer, State, Time};
use berth_proto::convert::{InvalidMessage, required, stored_name};
use berth_proto::v1;

use crate::schema::store::{self, charge};

impl From<(AllocationId, &DependencyResult)> for store::DependencyResult {
    fn from((id, result): (AllocationId, &DependencyResult)) -> Self {
        let end_state = v1::State::from(State::Ended(result.end_state)).into();
        Self { id: id.0, began: result.began.millis(), end_state, succeeded: result.succeeded.as_ref().map(Into::into) }
    }
}

impl TryFrom<store::DependencyResult> for (AllocationId, DependencyResult) {
    type Error = InvalidMessage;

    fn try_from(stored: store::DependencyResult) -> Result<Self, InvalidMessage> {
        let (began, end_state) =
            (Time::from_millis(stored.began), required("end_state", stored.end_state().end_state())?);
        let succeeded = stored.succeeded.map(Into::into);
        Ok((AllocationId(stored.id), DependencyResult { began, end_state, succeeded }))
    }
}

impl From<(&Payer, &Charge)> for store::Charge {
    fn from((payer, charge): (&Payer, &Charge)) -> Self {
        let payer = match payer {
            Payer::User(name) => charge::Payer::User(name.to_string()),
            Payer::Account(name) => charge::Payer::Account(name.to_string()),
        };
        Self { payer: Some(payer), gpu_ms: charge.gpu_ms, at: charge.at.millis() }
    }
}

impl TryFrom<store::Charge> for (Payer, Charge) {
    type Error = InvalidMessage;

    fn try_from(stored: store::Charge) -> Result<Self, InvalidMessage> {
        let payer = match required("payer", stored.payer)? {
            charge::Payer::User(user) => Payer::User(stored_name("user", &user)?),
            charge::Payer::Account(account) => Payer::Account(stored_name("account", &account)?),
        };
        Ok((payer, Charge { gpu_ms: stored.gpu_ms, at: Time::from_millis(stored.at) }))
    }
}
