//! `berth.v1.Cluster`. `rpc` has every call, and the other modules do their work.

mod backup;
mod membership;
mod rebuild;
mod rpc;
mod status;
