//! Tests that keep the manual true: its links resolve, its tutorial runs, and its generated pages match the code.

mod links;
mod page;
pub mod reference;
mod tutorial;

pub use page::Page;
