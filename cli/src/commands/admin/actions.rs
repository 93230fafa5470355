//! `berth actions` lists what operators have done.

use std::process::ExitCode;

use berth_cli_common::call;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::Result;
use berth_cli_common::global_flags::GlobalFlags;
use berth_proto::v1;
use clap::Args;

use crate::output;
use crate::output::trust::Actions;

#[derive(Args)]
#[command(after_help = "Examples:\n  berth actions\n  berth actions --operator ana --last 1000 --json")]
pub struct ActionsArgs {
    /// How many to list, ending with the newest
    #[arg(long, value_name = "N", default_value_t = 100)]
    last: usize,
    /// Only this operator's
    #[arg(long, value_name = "NAME")]
    operator: Option<String>,
}

pub async fn actions(global: &GlobalFlags, ActionsArgs { last, operator }: ActionsArgs) -> Result<ExitCode> {
    let client = Session::open(global)?.client;
    let mut request = v1::ListActionsRequest::default();
    let mut found = Vec::new();
    while found.len() < last {
        let page = call!(client.trust.list_actions(request))?.actions;
        let Some(oldest) = page.last() else { break };
        request.before = oldest.number;
        found.extend(page.into_iter().filter(|action| operator.as_ref().is_none_or(|name| *name == action.operator)));
    }
    found.truncate(last);
    found.reverse();
    output::print(global, &Actions(found))
}
