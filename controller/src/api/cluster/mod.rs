//! `berth.v1.Cluster`. `rpc` has every call, and the other modules do their work.

mod backup;
mod forming;
mod member_names;
mod membership;
mod moving;
mod rebuild;
mod rpc;
mod status;
