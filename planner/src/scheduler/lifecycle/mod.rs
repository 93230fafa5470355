//! The steps of an allocation's life.

pub mod booking;
pub mod renewals;
pub mod stop;
