//! Who holds each GPU and when, drawn as a timeline.

use std::collections::BTreeMap;

use berth_cli_common::text::time::{local, local_as, rfc3339, window};
use berth_cli_common::text::{enum_name, escape, ranges};
use berth_ledger::{Span, Time, Window};
use berth_proto::convert::{time, timestamp};
use berth_proto::v1;
use serde_json::{Value, json};

use super::fleet::{Gpu, gpus_of, with_hardware};
use super::format::table;
use super::report::Report;

/// The lengths of time that a column may cover, in minutes. Anything longer is a whole number of days.
const COLUMN_MINUTES: [u64; 13] = [1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 180, 360, 720];
const COLUMNS_PER_LABEL: usize = 12;
const MIN_COLUMNS: usize = 24;
const MAX_LISTED: usize = 40;
const LEGEND: &str = "|7 allocation 7 begins  = started  - booked  x maintenance  . free  ! down";

pub struct Calendar<'a> {
    period: Window,
    /// The terminal's width.
    width: usize,
    lines: Vec<Line<'a>>,
}

struct Line<'a> {
    gpu: Gpu<'a>,
    /// The allocations that hold the GPU, in order of time.
    holders: Vec<(Window, &'a v1::Allocation)>,
}

impl<'a> Calendar<'a> {
    /// A job inside a reservation is left out, since the reservation holds its GPUs.
    pub fn new(
        period: Window,
        width: usize,
        nodes: &'a [v1::Node],
        is_wanted: impl Fn(&v1::Hardware, &v1::Gpu) -> bool,
        allocations: &'a [v1::Allocation],
    ) -> Self {
        let mut holders: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for allocation in allocations {
            let within = allocation.request.as_ref().and_then(|request| request.terms.as_ref()?.within);
            let Some(held) = window(allocation).filter(|_| within.is_none()) else { continue };
            for share in &allocation.nodes {
                let released = allocation.released.get(&share.name).and_then(|&at| time("released", at).ok());
                let held = Window { end: released.map_or(held.end, |at| at.min(held.end)), ..held };
                for gpu in share.gpus.iter().filter(|_| held.end > period.start) {
                    holders.entry(&gpu.uuid).or_default().push((held, allocation));
                }
            }
        }
        for of_gpu in holders.values_mut() {
            of_gpu.sort_by_key(|(held, _)| *held);
        }
        let gpus = with_hardware(nodes).flat_map(|(node, hardware)| gpus_of(node, hardware));
        let line = |gpu: Gpu<'a>| Line { holders: holders.get(&*gpu.device.uuid).cloned().unwrap_or_default(), gpu };
        Self { period, width, lines: gpus.filter(|gpu| is_wanted(gpu.hardware, gpu.device)).map(line).collect() }
    }

    fn listing(&self) -> String {
        let holders = self.lines.iter().flat_map(|line| &line.holders);
        let by_start =
            BTreeMap::from_iter(holders.map(|&(held, allocation)| ((held.start, allocation.id), allocation)));
        let row = |allocation: &&v1::Allocation| {
            let state = enum_name(allocation.state().as_str_name());
            [
                allocation.id.to_string(),
                allocation.user.clone(),
                format!("{:.24}", allocation.name),
                state,
                local(allocation.start),
                local(allocation.end),
            ]
        };
        let more = match by_start.len() {
            0 => return String::new(),
            1..=MAX_LISTED => String::new(),
            all => format!("and {} more, which --json lists\n", all - MAX_LISTED),
        };
        let header = ["ID", "USER", "NAME", "STATE", "START", "END"];
        format!("\n{}{more}", table(header, by_start.values().take(MAX_LISTED).map(row)))
    }
}

impl Report for Calendar<'_> {
    fn json(&self) -> Value {
        let holder = |(held, allocation): &(Window, &v1::Allocation)| {
            json!({
                "id": allocation.id, "kind": enum_name(allocation.kind().as_str_name()), "state": enum_name(allocation.state().as_str_name()),
                "user": allocation.user, "name": allocation.name, "start": rfc3339(allocation.start), "end": rfc3339(Some(timestamp(held.end))),
            })
        };
        let line = |Line { gpu, holders }: &Line| {
            json!({
                "node": gpu.hardware.name, "index": gpu.device.index, "uuid": gpu.device.uuid,
                "type": gpu.device.r#type, "reason": gpu.unavailable_reason(),
                "allocations": Value::from_iter(holders.iter().map(holder)),
            })
        };
        let [from, to] = [self.period.start, self.period.end].map(|time| rfc3339(Some(timestamp(time))));
        json!({"from": from, "to": to, "gpus": Value::from_iter(self.lines.iter().map(line))})
    }

    fn text(&self) -> String {
        let label = |alike: &[Line]| {
            let indices = Vec::from_iter(alike.iter().map(|line| line.gpu.device.index));
            escape(&format!("{}:{}", alike[0].gpu.hardware.name, ranges(&indices)))
        };
        let rows = Vec::from_iter(self.lines.chunk_by(Line::draws_same_as).map(|alike| (label(alike), &alike[0])));
        let Some(indent) = rows.iter().map(|(label, _)| label.len() + 2).max() else {
            return "There is no such GPU; `berth gpus` lists them.\n".into();
        };
        let axis = Axis::new(self.period, self.width.saturating_sub(indent));
        let [from, to] = [self.period.start, self.period.end].map(|time| local(Some(timestamp(time))));
        let heading = format!("From {from} to {to}, {} a column\n{:indent$}{}\n", axis.step, "", axis.labels());
        let bars: String = rows.iter().map(|(label, line)| format!("{label:indent$}{}\n", line.draw(&axis))).collect();
        format!("{heading}{bars}{LEGEND}\n{}", self.listing())
    }
}

impl Line<'_> {
    fn draws_same_as(&self, other: &Self) -> bool {
        self.gpu.hardware.name == other.gpu.hardware.name
            && self.gpu.unavailable_reason().is_some() == other.gpu.unavailable_reason().is_some()
            && self
                .holders
                .iter()
                .map(|(_, allocation)| allocation.id)
                .eq(other.holders.iter().map(|(_, allocation)| allocation.id))
    }

    /// Draws the GPU's bar. A column is shown as free only if it is free throughout. If two holders share a column, the
    /// later one is shown.
    fn draw(&self, axis: &Axis) -> String {
        let mut bar = String::new();
        let free = if self.gpu.unavailable_reason().is_some() { "!" } else { "." };
        for (position, (held, allocation)) in self.holders.iter().enumerate() {
            let next = self.holders.get(position + 1).map_or(axis.columns, |(next, _)| axis.column(next.start));
            let first = axis.column(held.start);
            let end = (axis.column(held.end - Span::from_millis(1)) + 1).min(next);
            let length = end.saturating_sub(first);
            let fill = match (allocation.kind(), allocation.state()) {
                (v1::Kind::Maintenance, _) => "x",
                (_, v1::State::Booked) => "-",
                _ => "=",
            };
            // Leave out an id that does not fit, since a part of it would read as another id.
            let id = format!("|{}", allocation.id);
            let head = [&*id, "|", ""].into_iter().find(|head| head.len() <= length).unwrap_or_default();
            bar += &free.repeat(first.saturating_sub(bar.len()));
            bar += head;
            bar += &fill.repeat(length - head.len());
        }
        let rest = free.repeat(axis.columns.saturating_sub(bar.len()));
        bar + &rest
    }
}

struct Axis {
    start: Time,
    step: Span,
    columns: usize,
}

impl Axis {
    fn new(period: Window, room: usize) -> Self {
        // One column is kept spare, so that the axis can start at a round time.
        let minutes = period.length().millis().div_ceil(60_000 * (room.max(MIN_COLUMNS) as u64 - 1));
        let round_minutes = COLUMN_MINUTES.into_iter().find(|&round| round >= minutes);
        let step = 60_000 * round_minutes.unwrap_or(minutes.next_multiple_of(24 * 60));
        // Start on a multiple of the step, or on the hour if the step is longer.
        let past_round_time = period.start.millis().rem_euclid(step.min(3_600_000) as i64);
        let start = period.start - Span::from_millis(past_round_time as u64);
        Self { start, step: Span::from_millis(step), columns: period.end.since(start).millis().div_ceil(step) as usize }
    }

    fn column(&self, time: Time) -> usize {
        ((time.since(self.start).millis() / self.step.millis()) as usize).min(self.columns - 1)
    }

    fn labels(&self) -> String {
        let is_within_a_day = self.step.millis() * self.columns as u64 <= Span::from_days(1).millis();
        let (format, length) = if is_within_a_day { ("%H:%M", 5) } else { ("%m-%d %H:%M", 11) };
        let label = |column: usize| {
            let time = self.start + Span::from_millis(self.step.millis() * column as u64);
            format!("{:COLUMNS_PER_LABEL$}", local_as(Some(timestamp(time)), format))
        };
        let labelled = (0..=self.columns.saturating_sub(length)).step_by(COLUMNS_PER_LABEL);
        labelled.map(label).collect::<String>().trim_end().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(minute: i64) -> Time {
        Time::from_millis(minute * 60_000)
    }

    fn holding(id: u64, state: v1::State, gpus: &[u32], start: i64, end: i64) -> v1::Allocation {
        let gpus = gpus.iter().map(|index| v1::HeldGpu { uuid: index.to_string(), ..Default::default() }).collect();
        let start = Some(timestamp(minute(start)));
        let end = Some(timestamp(minute(end)));
        let nodes = vec![v1::Share { gpus, ..Default::default() }];
        v1::Allocation { id, state: state.into(), name: "a\x1b[2J".into(), start, end, nodes, ..Default::default() }
    }

    #[test]
    fn like_gpus_share_a_row_and_no_held_column_looks_free() {
        let gpu = |index: u32| v1::Gpu { index, uuid: index.to_string(), ..Default::default() };
        let mut statuses = vec![v1::GpuStatus::default(); 4];
        statuses[3].unavailable_reason = "fell off the bus".into();
        let nodes = [v1::Node {
            hardware: Some(v1::Hardware { name: "n".into(), gpus: (0..4).map(gpu).collect(), ..Default::default() }),
            state: v1::node::State::Up.into(),
            gpus: statuses,
            ..Default::default()
        }];
        let allocations = [
            holding(8, v1::State::Booked, &[0, 1], 55, 999),
            holding(7, v1::State::Running, &[0, 1], -30, 55),
            holding(100, v1::State::Booked, &[2], 21, 22),
            holding(101, v1::State::Booked, &[2], 23, 45),
            holding(102, v1::State::Booked, &[2], 100, 120),
        ];
        let period = Window { start: minute(0), end: minute(200) };
        let text = Calendar::new(period, 0, &nodes, |_, _| true, &allocations).text();
        let bars = ["n:0-1  |7===|8-------------", "n:2    ..|--.....|-........", "n:3    !!!!!!!!!!!!!!!!!!!!"];
        assert_eq!(Vec::from_iter(text.lines().skip(2).take(3)), bars, "{text}");
        assert!(text.contains("10m a column") && !text.contains('\x1b'), "{text}");
    }
}
