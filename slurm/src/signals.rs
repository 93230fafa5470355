//! Sends signals and input to the steps of a running job.

use std::time::Duration;

use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::follow::InputSender;
use berth_client::{Client, describe_status};
use berth_proto::v1;
use berth_proto::v1::input::Content;
use futures::future::try_join_all;
use tokio::sync::mpsc;

use crate::model::step::SlurmStep;

/// How long to wait for a node's answer.
pub const NODE_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn signal(client: &Client, step: &SlurmStep, signal: Content) -> Result<()> {
    let target = |node: &String| v1::input::Target { id: step.job.record.id, step: step.number, node: node.clone() };
    try_join_all(step.parts.iter().map(|part| send(client, target(&part.node), signal.clone()))).await.map(drop)
}

pub async fn send(client: &Client, target: v1::input::Target, content: Content) -> Result<()> {
    let (sender, contents) = mpsc::channel(1);
    sender.send(content).await.map_err(Failure::failed)?;
    drop(sender);
    match tokio::time::timeout(NODE_TIMEOUT, InputSender::new(client, || Some(target.clone())).run(contents)).await {
        Ok(sent) => sent.map_err(|status| Failure::failed(describe_status(&status))),
        Err(_) => Err(Failure::failed(format_args!("node {} did not answer", target.node))),
    }
}
