//! What all queries of one GPU share.

pub type Handle<'a> = nvml_wrapper::Device<'a>;

pub type QueryError = Box<dyn std::error::Error>;
