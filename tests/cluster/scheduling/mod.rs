//! When and where requests are booked.

mod booking;
mod calendar;
mod replay;
mod workflows;
