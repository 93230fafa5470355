//! Whole-cluster tests, through the real binary.
