//! Certificate files on this host, which `berth cert`, the daemons and `berth dev` all use.

pub mod authority;
pub mod join;
