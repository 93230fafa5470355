//! `berth why` explains what an allocation is waiting for.

use std::process::ExitCode;

use berth_cli_common::allocation::{is_waiting, status_sentence};
use berth_cli_common::connection::session::Session;
use berth_cli_common::connection::{calls, target};
use berth_cli_common::failure::Result;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::text::escape;
use berth_cli_common::text::time::local;
use berth_client::Client;
use berth_ledger::DependencyTarget;
use berth_proto::v1;
use clap::Args;
use serde_json::{Value, json};

use crate::output::{self, Report, history};

#[derive(Args)]
#[command(after_help = "Example:\n  berth why 7")]
pub struct WhyArgs {
    /// A job or reservation
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
}

pub async fn why(global: &GlobalFlags, args: WhyArgs) -> Result<ExitCode> {
    output::print(global, &explain(&Session::open(global)?.client, args.id).await?)
}

pub async fn explain(client: &Client, target: DependencyTarget) -> Result<impl Report + use<>> {
    let allocation = target::get(client, target, false).await?;
    let mut in_the_way = Vec::new();
    if !allocation.blocked_by.is_empty() {
        let filter = Some(v1::Filter { ids: allocation.blocked_by.clone(), ..Default::default() });
        in_the_way = calls::list(client, v1::ListRequest { filter, ..Default::default() }).await?.allocations;
    }
    Ok(Explanation { allocation, in_the_way })
}

struct Explanation {
    allocation: v1::Allocation,
    in_the_way: Vec<v1::Allocation>,
}

impl Report for Explanation {
    fn json(&self) -> Value {
        let mut json = self.allocation.json();
        json["in_the_way"] = json!(self.in_the_way.json());
        json
    }

    fn text(&self) -> String {
        let allocation = &self.allocation;
        let mut lines = vec![status_sentence(allocation)];
        lines.extend(
            allocation
                .start_by
                .filter(|_| is_waiting(allocation))
                .map(|by| format!("It is promised a start by {}.", local(Some(by)))),
        );
        lines.extend(history::events(allocation).into_iter().map(|(what, event)| format!("{what}: {event}")));
        let text = String::from_iter(lines.iter().map(|line| escape(line) + "\n"));
        if self.in_the_way.is_empty() { text } else { format!("{text}\n{}", self.in_the_way.text()) }
    }
}
