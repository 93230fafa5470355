//! Tests of whole clusters, through the real binary. Each folder is one subject, and `support` has what they share.

mod api;
mod faults;
mod flux;
mod jobs;
mod manual;
mod members;
mod monitoring;
mod node;
mod operations;
mod recovery;
mod safety;
mod scheduling;
mod slurm;
mod support;
mod trust;
mod upgrade;

use berth_harness as harness;
