//! Turns replicated state into what callers read. Any replica can run these on its own copy.

mod allocation;
mod audit;
mod filter;
mod listing;
mod lookup;
mod node;
mod paging;
pub mod times;
mod usage;

pub use allocation::{describe_allocation, describe_plan};
pub use audit::audit_tables;
pub use filter::Filter;
pub use listing::{PageRequest, list_allocations};
pub use lookup::find_allocation;
pub use node::{add_load, describe_node};
pub use paging::{PAGE_BYTES, page_size};
pub use usage::{UsageSums, usage_period};
