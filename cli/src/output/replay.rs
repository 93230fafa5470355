//! A replay's results, as text, JSON and CSV.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_cli_common::text::or_empty;
use berth_formats::trace::Trace;
use berth_ledger::Span;
use berth_planner::replay::{Capacity, Job, JobResult, Summary};
use serde_json::{Value, json};

use super::csv::csv;
use super::format::{count, labelled_lines, table};
use super::report::Report;

const MAX_ROWS: usize = 10;

pub struct ReplayReport {
    pub capacity: Capacity,
    pub trace: Trace,
    /// One for each job in the trace, in the same order. The same holds for the results.
    pub jobs: Vec<Job>,
    pub results: Vec<JobResult>,
}

struct Refusal<'a> {
    reason: &'a str,
    jobs: usize,
    first_line: u64,
}

impl ReplayReport {
    fn summary(&self) -> Summary {
        Summary::of(self.capacity, self.jobs.iter().zip(&self.results))
    }

    fn assumed_limits(&self) -> usize {
        self.trace.jobs.iter().filter(|job| job.requested.is_none()).count()
    }

    /// A summary for each user, starting with those who have the most jobs.
    fn users(&self) -> Vec<(&str, Summary)> {
        let mut own: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for outcome in self.jobs.iter().zip(&self.results) {
            own.entry(self.trace.label(&outcome.0.user)).or_default().push(outcome);
        }
        let mut users = Vec::from_iter(own.into_iter().map(|(user, own)| (user, Summary::of(self.capacity, own))));
        users.sort_by_key(|(_, summary)| Reverse(summary.jobs));
        users
    }

    /// The reasons for refusals, starting with the commonest.
    fn refusals(&self) -> Vec<Refusal<'_>> {
        let mut by_reason = BTreeMap::new();
        for (job, result) in self.trace.jobs.iter().zip(&self.results) {
            if let JobResult::Refused(reason) = result {
                by_reason.entry(reason).or_insert(Refusal { reason, jobs: 0, first_line: job.line }).jobs += 1;
            }
        }
        let mut refusals = Vec::from_iter(by_reason.into_values());
        refusals.sort_by_key(|refusal| (Reverse(refusal.jobs), refusal.first_line));
        refusals
    }

    pub fn per_job(&self) -> String {
        let seconds = |span: Span| span.millis() as f64 / 1000.0;
        let rows = self.trace.jobs.iter().zip(&self.results).map(|(job, result)| {
            let (state, ran, reason) = match result {
                JobResult::Refused(reason) => ("refused", None, reason.as_str()),
                JobResult::NeverStarted => ("never_started", None, ""),
                JobResult::Ran(ran) => (if ran.timed_out { "timeout" } else { "completed" }, Some(ran), ""),
            };
            [
                job.line.to_string(),
                self.trace.label(&job.user).to_owned(),
                state.to_owned(),
                seconds(job.submit).to_string(),
                or_empty(ran.map(|ran| seconds(ran.booked))),
                or_empty(ran.map(|ran| seconds(ran.start_by))),
                or_empty(ran.map(|ran| seconds(ran.start))),
                or_empty(ran.map(|ran| seconds(ran.end))),
                reason.to_owned(),
            ]
        });
        csv(["line", "user", "state", "submit_s", "booked_s", "start_by_s", "start_s", "end_s", "reason"], rows)
    }
}

impl Report for ReplayReport {
    fn json(&self) -> Value {
        let all = self.summary();
        let refusal = |refusal: Refusal| json!({"reason": refusal.reason, "jobs": refusal.jobs, "first_line": refusal.first_line});
        let user = |(user, own): (&str, Summary)| {
            let mean = own.mean_wait();
            let max = own.wait_percentile(100);
            json!({"user": user, "jobs": own.jobs, "mean_wait_s": mean, "max_wait_s": max})
        };
        json!({
            "jobs": all.jobs,
            "started": all.waits.len(),
            "refused": all.refused,
            "never_started": all.never_started,
            "timed_out": all.timed_out,
            "skipped_rows": self.trace.skipped,
            "assumed_limits": self.assumed_limits(),
            "mean_wait_s": all.mean_wait(),
            "p50_wait_s": all.wait_percentile(50),
            "p90_wait_s": all.wait_percentile(90),
            "p99_wait_s": all.wait_percentile(99),
            "max_wait_s": all.wait_percentile(100),
            "mean_bounded_slowdown": all.mean_bounded_slowdown,
            "makespan_s": all.makespan,
            "utilisation": all.utilisation.overall(),
            "gpu_utilisation": all.utilisation.gpus,
            "core_utilisation": all.utilisation.cores,
            "utilisation_under_load": all.utilisation_under_load.overall(),
            "broken_promises": all.broken_promises,
            "promised_at_once": all.promised_at_once,
            "fleet": {"nodes": self.capacity.nodes, "cores": self.capacity.cores, "gpus": self.capacity.gpus},
            "refusals": Vec::from_iter(self.refusals().into_iter().map(refusal)),
            "users": Vec::from_iter(self.users().into_iter().map(user)),
        })
    }

    fn text(&self) -> String {
        let all = self.summary();
        let Capacity { nodes, cores, gpus } = self.capacity;
        let some = |number: usize, noun, remark| match number {
            0 => String::new(),
            _ => format!("{}{remark}", count(number as u64, noun)),
        };
        let [median, p90, p99, max] = [50, 90, 99, 100].map(|percent| length(all.wait_percentile(percent)));
        let [of_gpus, of_cores, loaded] =
            [all.utilisation.gpus, all.utilisation.cores, all.utilisation_under_load.overall()]
                .map(|fraction| fraction * 100.0);
        let of_gpus = if gpus == 0 { String::new() } else { format!("{of_gpus:.1}% of GPUs, ") };
        let mut text = labelled_lines([
            ("Fleet", format!("{}, {}, {}", count(nodes, "node"), count(cores, "core"), count(gpus, "GPU"))),
            ("Jobs", format!("{} of {} ran, in {}", all.waits.len(), all.jobs, length(all.makespan))),
            ("Wait", format!("mean {}, median {median}, 90% {p90}, 99% {p99}, longest {max}", length(all.mean_wait()))),
            ("Slowdown", format!("{:.2} (mean, bounded at 10s)", all.mean_bounded_slowdown)),
            ("Utilisation", format!("{of_gpus}{of_cores:.1}% of cores; {loaded:.1}% up to the last submission")),
            ("Promises", format!("{} broken; {} made at submission", all.broken_promises, all.promised_at_once)),
            ("Overran", some(all.timed_out, "job", ", ended at the limit")),
            ("Assumed", some(self.assumed_limits(), "job", " had no requested time, so the actual one was the limit")),
            ("Skipped", some(self.trace.skipped, "row", " without a run time or a size")),
            ("Refused", some(all.refused, "job", "")),
            ("Never started", some(all.never_started, "job", "")),
        ]);
        let users = self.users().into_iter().map(|(user, own)| {
            [user.to_string(), own.jobs.to_string(), length(own.mean_wait()), length(own.wait_percentile(100))]
        });
        text += &first_rows(["USER", "JOBS", "MEAN WAIT", "LONGEST"], users.collect());
        let refusal =
            |refusal: Refusal| [refusal.jobs.to_string(), refusal.first_line.to_string(), refusal.reason.to_owned()];
        text + &first_rows(["REFUSED", "FIRST LINE", "REASON"], self.refusals().into_iter().map(refusal).collect())
    }
}

fn first_rows<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> String {
    let more = match rows.len() {
        0 => return String::new(),
        1..=MAX_ROWS => String::new(),
        all => format!("and {} more, which --json lists\n", all - MAX_ROWS),
    };
    format!("\n{}{more}", table(header, rows.into_iter().take(MAX_ROWS)))
}

/// Formats a duration to the second, or to the minute if it is an hour or more.
fn length(seconds: f64) -> String {
    let step = if seconds < 3600.0 { 1.0 } else { 60.0 };
    Span::from_secs(((seconds / step).round() * step) as u64).to_string()
}
