//! What the controller and the agent both need of their host and of their service manager.

pub mod boot_record;
pub mod metrics;
pub mod private_folder;
pub mod watchdog;
