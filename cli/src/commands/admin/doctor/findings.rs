//! Collects and prints the results of the checks.

use std::path::{Path, PathBuf};

use berth_cli_common::failure::Result;
use berth_cli_common::text::{escape, non_empty};
use serde_json::{Value, json};

use crate::output::Report;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Ok,
    Warning,
    Fault,
}

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Fault => "fault",
        }
    }
}

pub struct Finding {
    pub verdict: Verdict,
    part: &'static str,
    check: &'static str,
    found: String,
    remedy: String,
}

#[derive(Default)]
pub struct Findings {
    pub all: Vec<Finding>,
    /// What is being checked now: the client, or one of the daemons.
    pub part: &'static str,
}

impl Findings {
    fn add(&mut self, verdict: Verdict, check: &'static str, found: impl ToString, remedy: impl ToString) {
        self.all.push(Finding {
            verdict,
            part: self.part,
            check,
            found: found.to_string(),
            remedy: remedy.to_string(),
        });
    }

    pub fn ok(&mut self, check: &'static str, found: impl ToString) {
        self.add(Verdict::Ok, check, found, "");
    }

    pub fn warn(&mut self, check: &'static str, found: impl ToString, remedy: impl ToString) {
        self.add(Verdict::Warning, check, found, remedy);
    }

    pub fn fault(&mut self, check: &'static str, found: impl ToString, remedy: impl ToString) {
        self.add(Verdict::Fault, check, found, remedy);
    }

    /// Starts on the checks of one daemon, and returns its settings if it has any that can be read.
    pub fn settings<T>(
        &mut self,
        part: &'static str,
        path: Option<PathBuf>,
        read: fn(&Path) -> Result<T>,
    ) -> Option<T> {
        self.part = part;
        let path = path?;
        let settings = read(&path).map_err(|failure| self.fault("settings", failure.message, "mend that file")).ok()?;
        self.ok("settings", path.display());
        Some(settings)
    }
}

impl Report for Findings {
    fn json(&self) -> Value {
        let finding = |Finding { verdict, part, check, found, remedy }: &Finding| json!({"verdict": verdict.word(), "part": part, "check": check, "found": found, "remedy": non_empty(remedy)});
        self.all.iter().map(finding).collect()
    }

    fn text(&self) -> String {
        let lines = |Finding { verdict, part, check, found, remedy }: &Finding| {
            let remedy = non_empty(remedy).map(|remedy| format!("{:9}To mend: {}\n", "", escape(remedy)));
            format!("{:9}{part} {check}: {}\n{}", verdict.word(), escape(found), remedy.unwrap_or_default())
        };
        self.all.iter().map(lines).collect()
    }
}
