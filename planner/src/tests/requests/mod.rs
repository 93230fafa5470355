//! What users can ask for, and what they are told.

mod admission;
mod amending;
mod arrays;
mod large;
mod races;
mod reasons;
mod reservations;
mod steps;
mod workflows;
