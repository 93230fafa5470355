//! `berth attach` reconnects to a running command's input and output.

use std::process::ExitCode;

use berth_cli_common::allocation::status_sentence;
use berth_cli_common::connection::calls;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::follow::{Console, InputSender, OutputRelay, Sink, Tracker, has_no_input};
use berth_cli_common::foreground::{outcome, step, wait};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::interrupts::Interrupts;
use berth_client::CallError;
use berth_ledger::{Exit, NodeName};
use berth_proto::v1;
use berth_proto::v1::work::Readers;
use clap::Args;

use super::logs;

const AFTER_HELP: &str = "\
It prints the command's output from the start, forwards your input to it, and exits with its status. To leave without \
stopping the command, press Ctrl-C. If the command has a terminal, type ~. at the start of a line instead.

Examples:
  berth attach 7
  berth attach 7 --step 2";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct AttachArgs {
    /// One of your jobs; with --step, it may also be a reservation
    id: u64,
    /// Which step: those that `exec` or `run` started inside it count from 1, and 0 is the job's own command
    #[arg(long, value_name = "N", default_value_t = 0)]
    step: u32,
    /// Only this node [default: every node for a job of `berth run`, otherwise the first]
    #[arg(long)]
    node: Option<NodeName>,
}

pub async fn attach(global: &GlobalFlags, AttachArgs { id, step, node }: AttachArgs) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let tracker = &Tracker::start(client, logs::check_has_output(calls::get(client, id, false).await?, step)?);
    let allocation = tracker.until_started().await?;
    let names = logs::nodes_with_output(&allocation, step, node.as_ref());
    let first =
        names.first().ok_or_else(|| Failure::failed(format_args!("it never ran: {}", status_sentence(&allocation))))?;
    let mut accepts = v1::InputReceipt::default();
    if allocation.state() == v1::State::Running {
        let target = || Some(v1::input::Target { id, step, node: first.clone() });
        tokio::select! {
            receipt = InputSender::new(client, target).first_receipt() => accepts = receipt.map_err(CallError::Refused)?,
            _ = tracker.until(|current| current.state() != v1::State::Running) => {}
        }
    }
    // Do not forward /dev/null: it ends at once, and that would close the running command's input.
    let has_input = !has_no_input();
    let readers = if accepts.reads && has_input { Readers::All } else { Readers::Unspecified };
    let terminal = accepts.terminal && has_input;
    let console = Console { client, tracker, step, nodes: &|_| names.clone(), readers, terminal };
    let logs = v1::LogsRequest { id, step, follow: true, ..Default::default() };
    let mut relay = OutputRelay::new(client, logs, if global.json { Sink::Json } else { Sink::PLAIN });
    let interrupts = Interrupts::catch()?;
    let ends = tokio::select! {
        ends = relay.follow_step(&names, tracker) => ends?,
        left = console.run() => return left.map(|()| wait::report_detached(id, step).into()),
        () = interrupts.first() => return Ok(wait::report_detached(id, step).into()),
    };
    let (exit, went_well) = outcome::summarize_step(&step::step_name(id, step), ends);
    Ok(outcome::exit_status(exit.map(Exit::status), went_well, None).into())
}
