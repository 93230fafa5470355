//! Whole-cluster tests, through the real binary.

mod faults;
mod harness;
