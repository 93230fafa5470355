//! The ways in which a placement can fall short of its request.

use crate::base::{GpuUuid, Label, NodeName, Span, VertexPath};
use crate::model::request::InvalidRequest;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidPlacement {
    #[error("it names {offered} {what}, but {asked} were asked for")]
    WrongCount { what: &'static str, asked: u64, offered: u64 },
    #[error("on {node} it names {offered} {what}, but {asked} were asked for")]
    WrongCountOnNode { node: NodeName, what: &'static str, asked: u64, offered: u64 },
    #[error("it names {offered} of {kind}, but {asked} were asked for")]
    TooLittleOf { kind: Label, asked: u64, offered: u64 },
    #[error("it names {0} twice")]
    RepeatedClaim(VertexPath),
    #[error("it names node {0} twice")]
    RepeatedNode(NodeName),
    #[error("it names GPU {0} twice")]
    RepeatedGpu(GpuUuid),
    #[error("it leaves out node {0}, which was asked for")]
    MissingNode(NodeName),
    #[error("it uses node {0}, which the request rules out")]
    UnwantedNode(NodeName),
    #[error("its window lasts {offered}, but {asked} is needed")]
    WrongLength { asked: Span, offered: Span },
    #[error("its request is invalid: {0}")]
    InvalidRequest(#[from] InvalidRequest),
    #[error("its record of releases or steps does not match its nodes")]
    InconsistentRun,
    #[error("its tasks do not match its request or its devices")]
    InconsistentTasks,
    #[error("an array holds nothing itself, and keeps track of its tasks")]
    InconsistentArray,
}
