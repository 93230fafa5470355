//! Who holds which devices, and when. The calendar knows windows and devices, and nothing of jobs or policy.

mod claims;
mod fleet_calendar;
mod free_profile;
mod hold;
mod opening;
mod opening_index;
mod opening_list;
mod timeline;

pub use fleet_calendar::Calendar;
pub use hold::{ClaimHold, DeviceHold, Devices, IsSpared};
pub use opening::{Need, Opening};
pub use timeline::Timeline;
