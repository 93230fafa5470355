//! Fault runs on real processes.
