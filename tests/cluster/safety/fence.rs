//! Nothing that a job does gets past its confinement, or harms its node.
