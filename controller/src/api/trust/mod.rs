//! `berth.v1.Trust`: tokens, certificates, revocation and the CA. `rpc` has every call, and the other modules do their
//! work.

mod authorities;
mod grants;
mod join;
mod member_certificates;
mod parse;
mod revocation;
mod rotation;
mod rpc;
mod status;
mod tokens;
