//! Turns replicated state into what callers read. Any replica can run these, on a snapshot of its own copy.

mod allocation;
mod audit;
mod cancellation;
mod candidates;
mod filter;
mod listing;
mod lookup;
mod node;
mod paging;
mod reader;
pub mod times;
mod usage;

pub use allocation::{describe_plan, describe_without_search};
pub use audit::{AuditSizes, audit_tables};
pub use cancellation::Choice;
pub use filter::Filter;
pub use node::{describe_node, list_nodes};
pub use paging::{PAGE_BYTES, SEARCHES_PER_PAGE, page_size};
pub use reader::{ReadError, Reader};
