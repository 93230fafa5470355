//! After a restore: what the nodes know wins over the backup.
//!
//! `epoch` marks every node unreconciled, and holds the waiting jobs. `reconcile` then takes in each node's reports:
//! `rebuild` makes an allocation's record from them, and `install` puts it in the ledger. Until that is done,
//! `lifecycle::after_restore` keeps the rest of the scheduler from deciding what is in doubt.

mod epoch;
mod install;
mod rebuild;
mod reconcile;

pub(super) use epoch::begin_epoch_if_new;
pub(super) use reconcile::Recovery;
