//! What one user may keep from the others, on each way in.
