//! The ways in other than the command line: the gRPC API and the server behind the web page.

mod grpc;
mod idempotency_keys;
mod server_rules;
mod stock_clients;
mod web_page;
