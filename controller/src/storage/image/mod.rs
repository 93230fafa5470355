//! The tables as one checksummed stream of bytes: a snapshot on its way to a follower, or a backup file.

mod chunks;
mod file;
mod format;

pub use chunks::{checked_chunks, chunks};
pub use file::ImageFile;
pub use format::{read, verify_file, write};
