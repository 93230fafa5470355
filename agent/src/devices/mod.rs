//! The node's hardware: finding it, watching its health, and proving that a GPU is free.

pub mod discovery;
pub mod gate;
pub mod health;
pub mod locks;
pub mod monitor;
