//! Certificates and roles: who may call, how callers join and are revoked, and how much they may ask.

mod actions;
mod clones;
mod doctor;
mod expiry;
mod flood;
mod joining;
mod limits;
mod raw_grpc;
mod removal;
mod renewal;
mod revocation;
mod roles;
mod rotation;
mod runbooks;
mod sockets;
