//! Keeps what an agent reports within the size of one heartbeat, and free of what only a job's owner may read.

use std::mem::take;

use prost::Message;

use crate::v1;

/// The largest heartbeat that an agent sends. It is the most that a gRPC server reads by default.
pub const MAX_HEARTBEAT_BYTES: usize = 4 << 20;
/// The most bytes in each reason or other text of a heartbeat.
pub const MAX_TEXT_BYTES: usize = 1024;
/// The most that a field's tag and length add to it, and to the lengths of the messages around it.
const FRAMING_BYTES: usize = 8;

pub fn truncate(text: &mut String) {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
}

impl v1::Ending {
    /// Makes the detail safe to use as a job's reason, which every user can see. Release 0.1.0 quoted the whole command
    /// in it.
    pub fn sanitize(&mut self) {
        if self.detail.starts_with("cannot run \"") {
            let is_missing = self.exit.and_then(v1::Exit::decode) == Some(berth_ledger::Exit::Code(127));
            self.detail = format!("its command {}", if is_missing { "was not found" } else { "could not be run" });
        }
        truncate(&mut self.detail);
    }
}

impl v1::AttemptReport {
    /// Sanitizes each step's ending. It also drops the failed tasks, which only the owner's client reads, together with
    /// the output.
    pub fn sanitize(&mut self) {
        for ending in self.steps.iter_mut().filter_map(|step| step.ending.as_mut()) {
            ending.sanitize();
            ending.failed_tasks.clear();
        }
        if let Some(v1::Aftermath { loss, drain, .. }) = &mut self.aftermath {
            [loss, drain].into_iter().for_each(truncate);
        }
    }
}

impl v1::Inventory {
    pub fn truncate_texts(&mut self) {
        [&mut self.fault, &mut self.driver_fault, &mut self.address].into_iter().for_each(truncate);
        self.gpu_faults.values_mut().for_each(truncate);
    }
}

impl v1::Report {
    /// Leaves out the least urgent parts until the report takes at most `room` bytes. They follow in a later report,
    /// once the leader's orders have dropped the ended attempts that this one carries.
    pub fn shrink_to(&mut self, mut room: usize) {
        self.attempts.iter_mut().chain(&mut self.results).for_each(v1::AttemptReport::sanitize);
        if self.encoded_len() <= room {
            return;
        }
        // Takes `bytes` from the room if there is that much left.
        let mut fits = |bytes: usize| match room.checked_sub(bytes + FRAMING_BYTES) {
            Some(left) => {
                room = left;
                true
            }
            None => false,
        };
        // Attempts that still hold devices come first.
        self.attempts.sort_by_key(|attempt| attempt.released);
        let (mut records, mut steps) = (Vec::new(), Vec::new());
        for mut attempt in take(&mut self.attempts) {
            let record = take(&mut attempt.record);
            let mut other_steps: Vec<_> = attempt.steps.extract_if(.., |step| step.number != 0).collect();
            if fits(attempt.encoded_len() + FRAMING_BYTES) {
                let position = self.attempts.len();
                other_steps.sort_by_key(|step| step.ending.is_none());
                steps.extend(other_steps.into_iter().enumerate().map(|(turn, step)| (turn, position, step)));
                records.push(record);
                self.attempts.push(attempt);
            }
        }
        for (attempt, record) in self.attempts.iter_mut().zip(records).filter(|(_, record)| fits(record.len())) {
            attempt.record = record;
        }
        self.results.retain(|result| fits(result.encoded_len()));
        // Attempts take turns, so that one with many steps delays no other.
        steps.sort_by_key(|(turn, position, _)| (*turn, *position));
        for (_, position, step) in steps.into_iter().filter(|(.., step)| fits(step.encoded_len())) {
            self.attempts[position].steps.push(step);
        }
    }
}

#[cfg(test)]
mod tests {
    use v1::attempt_report::StepReport;

    use super::*;

    fn attempt(allocation: u64, steps: u32, detail: &str) -> v1::AttemptReport {
        let ending = Some(v1::Ending { detail: detail.into(), ..Default::default() });
        let steps = (0..steps).map(|number| StepReport { number, ending: ending.clone() }).collect();
        v1::AttemptReport { id: Some(v1::AttemptId { epoch: 1, allocation, number: 1 }), steps, ..Default::default() }
    }

    #[test]
    fn a_report_of_any_size_fits_and_a_small_job_is_whole_beside_many_large_ones() {
        let mut attempts: Vec<_> = (1..=64).map(|id| attempt(id, 256, &"é".repeat(600))).collect();
        attempts[0].record = vec![0; 2 * MAX_HEARTBEAT_BYTES];
        let small = v1::AttemptReport { record: vec![1; 500], ..attempt(65, 3, "the disk is full") };
        attempts.push(small.clone());
        let whole = v1::Report { results: attempts[..20].into(), attempts, results_epoch: Some(u64::MAX) };
        for room in [100, 5000, 1 << 20, MAX_HEARTBEAT_BYTES] {
            let mut report = whole.clone();
            report.shrink_to(room);
            assert!(report.encoded_len() <= room);
        }
        let mut report = v1::Report { results: Vec::new(), ..whole };
        report.shrink_to(MAX_HEARTBEAT_BYTES);
        assert_eq!((report.attempts.len(), report.attempts.last()), (65, Some(&small)));
        assert!(report.attempts.iter().all(|attempt| attempt.steps.len() > 2 && attempt.steps[0].number == 0));
    }

    #[test]
    fn the_first_releases_reason_loses_the_command_that_it_quotes() {
        let mut old = attempt(1, 1, &format!("cannot run \"TOKEN=secret{}\": not found", "x".repeat(5 << 20)));
        old.sanitize();
        assert_eq!(old, attempt(1, 1, "its command could not be run"));
    }
}
