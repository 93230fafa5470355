//! A fault or a drain takes no more than it must, and is not forgotten.
