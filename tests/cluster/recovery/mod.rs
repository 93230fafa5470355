//! Failovers, lost nodes, backups and restores.

mod backup;
mod failover;
mod lost_nodes;
mod restore;
mod restore_commands;
mod sessions;
