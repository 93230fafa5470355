//! Runs the commands of `docs/tutorial.md` as a reader would, and compares their output with the page.
//!
//! The page's `console` blocks are the script. What may differ from the page is stated once, in [`VARYING`] and
//! [`Step::is_met_by`].

use std::process::Command;
use std::sync::LazyLock;
use std::time::Instant;

use regex::Regex;
use tempfile::TempDir;

use super::Page;
use crate::harness::{Cli, CommandOutput, Daemon, WAIT_TIMEOUT, berth_binary, current_user, eventually};

const PAGE_USER: &str = "ana";
const PAGE_HOME: &str = "/home/ana";
/// A line of the page that stands for any number of lines of output.
const ELLIPSIS: &str = "...";
/// What Berth writes to standard error begins with this.
const NOTE: &str = "berth: ";
const ERROR: &str = "berth: error: ";
/// These make an allocation, so they get one try. Any other command is repeated until it gives the page's output,
/// because a busy machine can be in the middle of an election.
const NOT_REPEATABLE: [&str; 3] = ["berth run ", "berth submit ", "berth alloc "];

/// Each pattern is replaced by its name, in both the page and the real output.
static VARYING: LazyLock<[(Regex, &str); 5]> = LazyLock::new(|| {
    [
        (r"^127\.0\.0\.1:\d+ +(leader|follower) .*", "<controller>"),
        (r"127\.0\.0\.1:\d+", "<address>"),
        (r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\dZ| \d\d:\d\d:\d\d UTC)", "<time>"),
        (r"revision \d+", "<revision>"),
        // The width of a column depends on the user's name.
        (r"(\S) +", "$1 "),
    ]
    .map(|(pattern, name)| (Regex::new(pattern).unwrap(), name))
});

fn without_what_varies(line: &str) -> String {
    VARYING.iter().fold(line.to_owned(), |line, (pattern, name)| pattern.replace_all(&line, *name).into_owned())
}

fn lines_match(expected: &[String], found: &[String]) -> bool {
    match expected.split_first() {
        None => found.is_empty(),
        Some((first, rest)) if first == ELLIPSIS => (0..=found.len()).any(|skip| lines_match(rest, &found[skip..])),
        Some((first, rest)) => found.first() == Some(first) && lines_match(rest, &found[1..]),
    }
}

/// A command of the page, and the lines that follow it there.
#[derive(Debug)]
struct Step {
    command: String,
    output: Vec<String>,
}

impl Step {
    fn all_in(page: &str) -> Vec<Self> {
        let mut steps: Vec<Self> = Vec::new();
        for block in page.split("```console\n").skip(1) {
            let (block, _) = block.split_once("```").expect("the block ends");
            for line in block.replace("\\\n", "").lines() {
                match line.strip_prefix("$ ") {
                    Some(command) => steps.push(Self { command: command.to_owned(), output: Vec::new() }),
                    None => steps.last_mut().expect("a command comes first").output.push(without_what_varies(line)),
                }
            }
        }
        steps
    }

    /// Standard output must be the page's. Standard error must have the page's notes, and may have more, since a
    /// command reports its progress only if it has to wait. The command must fail only if the page shows an error.
    fn is_met_by(&self, output: &CommandOutput) -> bool {
        let lines = |text: &str| Vec::from_iter(text.lines().map(without_what_varies));
        let (notes, stdout): (Vec<_>, Vec<_>) = self.output.iter().cloned().partition(|line| line.starts_with(NOTE));
        let status = if notes.iter().any(|note| note.starts_with(ERROR)) { 1 } else { 0 };
        output.status == Some(status)
            && lines_match(&stdout, &lines(&output.stdout))
            && notes.iter().all(|note| lines(&output.stderr).contains(note))
    }
}

/// Someone who follows the page, with a home folder of their own and `berth dev` in their first terminal.
struct Reader {
    dev: Daemon,
    time_zone: String,
    home: TempDir,
}

impl Reader {
    fn start(dev_command: &str) -> Self {
        let home = TempDir::new().unwrap();
        // In this zone it is about noon, so that "tomorrow" is the same day for every command.
        let hours_west = jiff::Timestamp::now().as_second() / 3600 % 24 - 12;
        let time_zone = format!("UTC{hours_west:+}");
        let mut command = Cli::in_folder(home.path()).command(dev_command.strip_prefix("berth ").unwrap());
        command.env("TZ", &time_zone);
        let mut dev = Daemon::new("dev", home.path().join("dev"), command);
        dev.start();
        Self { dev, time_zone, home }
    }

    /// Puts the page's user and home folder in place of the real ones.
    fn as_on_the_page(&self, text: &str) -> String {
        let user = Regex::new(&format!(r"\b{}\b", regex::escape(&current_user()))).unwrap();
        user.replace_all(&text.replace(self.home.path().to_str().unwrap(), PAGE_HOME), PAGE_USER).into_owned()
    }

    fn run(&self, command: &str) -> CommandOutput {
        // `berth` waits longer than usual for a busy machine's controllers, and is killed if it hangs.
        let function = format!("berth() {{ timeout 180 '{}' --timeout 60 \"$@\"; }}", berth_binary());
        let mut bash = Command::new("bash");
        bash.args(["-c", &format!("{function}\n{command}")]);
        bash.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.home.path()).env("TZ", &self.time_zone);
        let CommandOutput { status, stdout, stderr } =
            CommandOutput::new(bash.current_dir(self.home.path()).output().unwrap());
        CommandOutput { status, stdout: self.as_on_the_page(&stdout), stderr: self.as_on_the_page(&stderr) }
    }

    #[track_caller]
    fn follow(&self, step: &Step) {
        let is_repeatable = !NOT_REPEATABLE.iter().any(|start| step.command.starts_with(start));
        let deadline = Instant::now() + WAIT_TIMEOUT;
        eventually(&step.command, || {
            let output = self.run(&step.command);
            let is_met = step.is_met_by(&output);
            let may_retry = is_repeatable && Instant::now() < deadline;
            assert!(is_met || may_retry, "the page has {step:#?}\nbut got:\n{}{}", output.stdout, output.stderr);
            is_met
        });
    }
}

impl Drop for Reader {
    /// A killed `berth dev` would leave its jobs running.
    fn drop(&mut self) {
        self.dev.terminate();
    }
}

#[test]
fn every_command_gives_the_output_that_the_page_shows() {
    let steps = Step::all_in(&Page::read("docs/tutorial.md").text);
    let (start, rest) = steps.split_first().unwrap();
    let reader = Reader::start(&start.command);
    eventually("`berth dev` prints what the page shows", || {
        let log = reader.as_on_the_page(&reader.dev.log());
        let stdout = String::from_iter(log.split_inclusive('\n').filter(|line| !line.starts_with(NOTE)));
        start.is_met_by(&CommandOutput { status: Some(0), stdout, stderr: String::new() })
    });
    rest.iter().for_each(|step| reader.follow(step));
    eventually("`berth dev` reports the killed controller", || reader.dev.log().contains("SIGKILL"));
}

#[test]
fn output_that_differs_from_the_page_is_noticed() {
    let page = "```console\n$ berth why 3\njob 3  at 2027-01-04 14:16:03 UTC\n...\nend\nberth: a note\n```";
    let step = &Step::all_in(page)[0];
    let is_met = |status, stdout: &str, stderr: &str| {
        step.is_met_by(&CommandOutput { status: Some(status), stdout: stdout.into(), stderr: stderr.into() })
    };
    let stdout = "job 3 at 2030-12-31 00:00:00 UTC\nleft\nout\nend\n";
    assert!(is_met(0, stdout, "berth: still waiting\nberth: a note\n"));
    assert!(!is_met(1, stdout, "berth: a note\n"));
    assert!(!is_met(0, stdout, ""));
    assert!(!is_met(0, &stdout.replace("job 3", "job 4"), "berth: a note\n"));
    assert!(!is_met(0, &format!("{stdout}more\n"), "berth: a note\n"));
}
