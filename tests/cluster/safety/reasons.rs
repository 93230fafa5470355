//! What Berth says of a job is true.
