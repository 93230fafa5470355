//! `berth submit` submits a batch script or a Flux jobspec.

use std::io::{IsTerminal, stdin};
use std::path::Path;
use std::process::ExitCode;

use berth_cli_common::allocation::{could_never_run, is_waiting, status_sentence};
use berth_cli_common::connection::calls;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::files::{self, MAX_SCRIPT_MIB};
use berth_cli_common::follow::Tracker;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::submit::{assignments, job_paths, request};
use berth_cli_common::terminal;
use berth_cli_common::text::or_empty;
use berth_formats::flux::jobspec::looks_like_jobspec;
use berth_formats::options::{Export, JobFlags};
use berth_proto::v1;
use clap::Args;
use jiff::ZonedDateTime;

use super::wait::succeed_if_completed;
use crate::flags::KeyFlag;
use crate::jobspec::{self, MatchFlags};
use crate::output;

const AFTER_HELP: &str = "\
Flags override the script's #SBATCH lines, or the jobspec's attributes. The output goes to slurm-ID.out \
unless -o says otherwise.

Examples:
  berth submit train.sh --epochs 3
  berth submit --match lonode jobspec.yaml
  berth submit -g 1 -t 2h --wrap 'python train.py'";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct SubmitArgs {
    /// Submit this shell command in place of a script
    #[arg(long, value_name = "COMMAND", conflicts_with = "script")]
    wrap: Option<String>,
    /// Print only the job's id
    #[arg(long)]
    parsable: bool,
    /// Wait for the job to end, and succeed only if it completes
    #[arg(short = 'W', long)]
    wait: bool,
    #[command(flatten)]
    key: KeyFlag,
    /// A script and its arguments, or a Flux jobspec; with - or nothing, it is read from standard input
    #[arg(value_name = "FILE", trailing_var_arg = true)]
    script: Vec<String>,
    #[command(flatten)]
    flags: JobFlags,
    #[command(flatten)]
    matching: MatchFlags,
}

pub async fn submit(global: &GlobalFlags, args: SubmitArgs) -> Result<ExitCode> {
    let mut words = args.script;
    let mut assigned = Export::default();
    assignments::take_from_script(&mut words, &mut assigned)?;
    let mut words = words.into_iter();
    let (origin, bytes) = read_script(args.wrap, words.next())?;
    let now = ZonedDateTime::now();
    let arguments = Vec::from_iter(words);
    let (job, session, mut work) = if looks_like_jobspec(&origin, &bytes) {
        if let Some(word) = arguments.first() {
            return Err(Failure::usage(format_args!(
                "a jobspec takes no arguments; if {word} is a flag, put it first"
            )));
        }
        let (mut job, spec) = jobspec::resolve(&origin, &bytes, &args.flags, &args.matching, &now)?;
        let session = Session::open(global)?;
        let work = jobspec::build_work(&session, &mut job, spec).map_err(|failure| failure.at(&origin))?;
        (job, session, work)
    } else {
        args.matching.check_unused()?;
        let script = request::parse_script(&bytes, &origin)?;
        let job = request::resolve_over(args.flags, script.flags, &now)?;
        let session = Session::open(global)?;
        let work = request::build_work(&session, &job, script.text, arguments)?;
        (job, session, work)
    };
    work.environment.extend(assigned.apply([]));
    let request = v1::CreateRequest {
        key: args.key.or_fresh(),
        name: or_empty(request::job_name(&job, &origin)),
        request: Some((&job.spec).into()),
        work: Some(work),
        log_files: Some(v1::LogFiles {
            stdout: job.stdout.clone().unwrap_or_default(),
            stderr: job.stderr.clone().unwrap_or_default(),
            append: job.append,
        }),
    };
    job_paths::check_job(&session, &job, &request)?;
    let mut allocation = calls::create(&session.client, &request).await?;
    if could_never_run(&allocation) {
        return Err(Failure::failed(status_sentence(&allocation)));
    }
    if !global.json {
        let preface = if args.parsable { "" } else { "Submitted batch job " };
        terminal::print_text(&format!("{preface}{}\n", allocation.id))?;
    }
    if args.wait {
        allocation = Tracker::start(&session.client, allocation).until_ended().await?;
    } else if is_waiting(&allocation) {
        terminal::note(status_sentence(&allocation));
    }
    if global.json {
        output::print(global, &allocation)?;
    }
    if args.wait { succeed_if_completed(&allocation) } else { Ok(ExitCode::SUCCESS) }
}

/// Returns a name for the script, and its text.
fn read_script(wrap: Option<String>, file: Option<String>) -> Result<(String, Vec<u8>)> {
    if let Some(command) = wrap {
        return Ok(("wrap".to_owned(), request::wrap_script(&command)));
    }
    if let Some(file) = file.filter(|file| file != "-") {
        return files::read(Path::new(&file), MAX_SCRIPT_MIB).map(|bytes| (file, bytes));
    }
    if stdin().is_terminal() {
        terminal::note("reading the script from the terminal; end it with Ctrl-D");
    }
    Ok(("stdin".to_owned(), files::read_from(stdin(), "standard input", MAX_SCRIPT_MIB)?))
}
