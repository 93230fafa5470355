//! The victims of a booking in an entry of log format 1, which names none.
//!
//! A replica of the first release may have applied the same entry, so this rule must never change: at each instant at
//! which a node's memory or a cap runs short, the newest preemptible jobs end.

use std::sync::Arc;

use super::shared_limit::Victims;
use crate::apply::completeness::checked_allocation;
use crate::apply::undo_log::UndoLog;
use crate::base::{AllocationId, GpuAmount, Span, Time, Window};
use crate::error::ApplyError;
use crate::index::GpuUse;
use crate::model::allocation::Phase;
use crate::model::placement::Placement;
use crate::model::policy::Payer;
use crate::model::request::Submission;
use crate::state::Ledger;

/// One allocation's use of a node's memory, or of a cap.
struct Consumer {
    holder: AllocationId,
    window: Window,
    amount: u64,
    preemption_delay: Option<Span>,
}

/// Ends the window of each job that must give way if `taker` holds `placement` during `window`.
pub(crate) fn shorten_implied_victims(
    log: &mut UndoLog,
    taker: &Submission,
    placement: &Placement,
    window: Window,
) -> Result<(), ApplyError> {
    for (id, end) in implied_victims(log.ledger, taker, placement, window) {
        let mut victim = log.ledger.live(id)?.next_version();
        if let Phase::Running(run) | Phase::Releasing(run, _) = &mut victim.phase {
            Arc::make_mut(&mut run.placement).window.end = end;
        }
        log.put_allocation(checked_allocation(victim)?);
    }
    Ok(())
}

fn implied_victims(ledger: &Ledger, taker: &Submission, placement: &Placement, window: Window) -> Victims {
    let (mut victims, nodes) = ledger.preemptible_conflicts(placement, window);
    let (now, own) = (ledger.header.time, placement.kept_gpus());
    for node in nodes {
        let consumers = node.timeline.holds().iter().map(|hold| Consumer {
            holder: hold.holder,
            window: hold.window,
            amount: hold.devices.memory_mib,
            preemption_delay: hold.preemption_delay,
        });
        end_newest(consumers.collect(), node.room_mib, window, now, &mut victims);
    }
    for payer in taker.payers().filter(|_| own > GpuAmount::ZERO) {
        if let Some(cap) = ledger.policy().sharing.entitlement(&payer).caps.gpus
            && ledger.quota_usage(&payer).gpus.preemptible_jobs().next().is_some()
        {
            let room = GpuAmount::most_under_cap(cap) - own;
            end_newest(gpu_consumers(ledger, &payer), room.thousandths(), window, now, &mut victims);
        }
    }
    victims
}

fn gpu_consumers(ledger: &Ledger, payer: &Payer) -> Vec<Consumer> {
    let placed = ledger.booked_by_start().iter().chain(ledger.started_by_end());
    let own =
        placed.filter_map(|&(_, id)| ledger.allocation(id)).filter(|it| it.submission.payers().any(|of| of == *payer));
    let consumer = |GpuUse { holder, window, gpus, preemption_delay }| Consumer {
        holder,
        window,
        amount: gpus.thousandths(),
        preemption_delay,
    };
    own.filter_map(|allocation| GpuUse::of(allocation)).map(consumer).collect()
}

fn end_newest(mut consumers: Vec<Consumer>, room: u64, window: Window, now: Time, victims: &mut Victims) {
    consumers.retain(|consumer| consumer.amount > 0 && consumer.window.overlaps(window));
    consumers.sort_by_key(|consumer| (consumer.window.start, consumer.holder));
    let mut start_times = Vec::from_iter(consumers.iter().map(|consumer| consumer.window.start.max(window.start)));
    start_times.dedup();
    for time in start_times {
        let has_ended = |consumer: &Consumer| victims.get(&consumer.holder).is_some_and(|&end| end <= time);
        let mut present = Vec::from_iter(consumers.iter().filter(|it| it.window.contains(time) && !has_ended(it)));
        let mut excess = present.iter().fold(0, |sum: u64, it| sum.saturating_add(it.amount)).saturating_sub(room);
        present.retain(|consumer| consumer.preemption_delay.is_some_and(|delay| now + delay <= time));
        while excess > 0
            && let Some(victim) = present.pop()
        {
            excess = excess.saturating_sub(victim.amount);
            victims.insert(victim.holder, time);
        }
    }
}
