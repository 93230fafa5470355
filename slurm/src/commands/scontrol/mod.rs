//! `scontrol` shows and changes jobs and nodes.

mod job_actions;
mod keyword;
mod records;
mod show;
mod update;

use std::process::ExitCode;

use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::terminal;
use berth_formats::slurm::CommandLine;

use self::job_actions::run_job_action;
use self::keyword::keyword;
use crate::environment::{connect, version};

const VERBS: [&str; 12] = [
    "show",
    "hold",
    "uhold",
    "release",
    "requeue",
    "requeuehold",
    "suspend",
    "resume",
    "update",
    "ping",
    "version",
    "help",
];

pub async fn scontrol(mut options: CommandLine) -> Result<ExitCode> {
    let [on_one_line, details] = ["oneliner", "details"].map(|flag| options.take_switch(flag));
    options.finish(&["all", "hide", "local", "quiet"])?;
    let Some((verb, words)) = options.operands.split_first() else {
        return Err(Failure::usage("give a command, such as `scontrol show job 7`; there is no interactive mode"));
    };
    match keyword(verb, &VERBS) {
        Some("show") => terminal::print_text(&show::show(words, on_one_line, details).await?),
        Some("update") => update::update(words).await.map(|()| ExitCode::SUCCESS),
        Some("ping") => terminal::print_text(&show::ping(&connect()?.client).await?),
        Some("version") => terminal::print_text(&version()),
        Some("help") => terminal::print_text(&format!("Commands: {}\n", VERBS.join(", "))),
        Some(verb) => run_job_action(verb, words).await,
        None => Err(Failure::usage(format_args!("invalid keyword: {verb}; Berth has {}", VERBS.join(", ")))),
    }
}
