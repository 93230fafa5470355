//! Whole-cluster tests, through the real binary.

mod api;
mod backup;
mod bad_input;
mod booking;
mod calendar;
mod dev;
mod failover;
mod faults;
mod flux;
mod formats;
mod interactive;
mod jobs;
mod keys;
mod lost_nodes;
mod members;
mod monitoring;
mod node;
mod notices;
mod operations;
mod oracle;
mod page;
mod policy;
mod replay;
mod requests;
mod restore;
mod safety;
mod scheduling;
mod slurm;
mod stock_clients;
mod trust;
mod upgrade;

use berth_harness as harness;
