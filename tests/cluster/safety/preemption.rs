//! Preemption stops no job that it need not.
