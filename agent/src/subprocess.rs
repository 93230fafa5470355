//! The entry point of the processes that the agent starts from its own binary.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::exec::supervisor;
use crate::io::log_reader;
use crate::storage::AttemptFolder;

/// The body of a supervisor process, or of a reader of a batch job's file. Call it before any thread is started. For a
/// supervisor, the agent passes the attempt's folder, a path for its script, and the descriptors of its GPU locks.
pub fn supervise(arguments: Vec<OsString>) -> ExitCode {
    if let [first, user, path] = arguments.as_slice()
        && first == log_reader::ARGUMENT
    {
        let _ = log_reader::serve(&user.to_string_lossy(), path.as_ref());
        return ExitCode::SUCCESS;
    }
    let [folder, script, locks @ ..] = arguments.as_slice() else {
        eprintln!("this command is for Berth's agent, which gives it its arguments");
        return ExitCode::from(2);
    };
    match supervisor::run(AttemptFolder(folder.into()), script.into(), locks) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
