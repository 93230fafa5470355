//! Finds the window that a new request would get, and refuses the request if that window cannot be had by waiting.

use berth_ledger::{AllocationRecord, Placement, Request, Start, Time, Window};

use crate::error::{PolicyError, ReservationFitError, SchedulerError};
use crate::placement::{NodeFilter, Placer, PlanContext, Search, blocking_allocations, blocking_cap, with_advice};
use crate::share::{HOUR_MS, LimitViolation, booking_violation};

/// If the request can never fit, the error also says what would fit instead.
pub(super) fn search_with_advice<'a>(placer: &'a Placer, request: &Request) -> Result<Search<'a>, SchedulerError> {
    placer.search().map_err(|error| {
        let error = with_advice(error, placer.context(), &request.resources);
        match request.options.within {
            Some(reservation) => {
                SchedulerError::NotInReservation { reservation, cause: ReservationFitError::Hardware(error) }
            }
            None => error.into(),
        }
    })
}

/// `None` if no window can be named. A start now goes to `preferred` nodes if it can.
pub(crate) fn first_placement(
    context: PlanContext,
    allocation: &AllocationRecord,
    preferred: NodeFilter,
) -> Result<Option<Placement>, SchedulerError> {
    let (placer, request) = (Placer::new(context, allocation)?, allocation.request());
    let search = search_with_advice(&placer, request)?;
    let first_start = placer.first_start();
    let at_once = if first_start <= context.now { placer.earliest(&search, first_start, preferred) } else { None };
    let placement = at_once.or_else(|| placer.earliest(&search, Time::MAX, &|_| true));
    match (request.start, placement) {
        (Start::At(asked), None) => {
            Err(SchedulerError::WindowTaken { asked, earliest: None, blocked_by: Vec::new(), cap: None })
        }
        (Start::At(asked), Some(later)) if later.window.start > asked => {
            let wanted = Window::starting(asked, later.window.length());
            Err(SchedulerError::WindowTaken {
                asked,
                earliest: Some(Window::starting(later.window.start, request.limit)),
                blocked_by: blocking_allocations(placer.context(), &later, wanted, allocation.id),
                cap: blocking_cap(context, allocation, asked),
            })
        }
        (_, placement) => Ok(placement),
    }
}

/// What keeps a request that holds nothing from being booked at `placement`. It is an error if waiting would not help.
pub(crate) fn check_booking_limits(
    context: PlanContext,
    allocation: &AllocationRecord,
    placement: &Placement,
) -> Result<Option<LimitViolation>, SchedulerError> {
    let (request, first_start) = (allocation.request(), Placer::new(context, allocation)?.first_start());
    let Some(violation) = booking_violation(context.ledger, allocation, placement, first_start, context.now) else {
        return Ok(None);
    };
    if matches!(violation, LimitViolation::ReservedTime { .. }) && allocation.submission.is_fixed() {
        return Err(PolicyError::TooMuchReserved(violation).into());
    }
    let own_gpu_ms = placement.kept_gpus().gpu_ms(request.limit);
    let exceeds_cap_alone = matches!(violation, LimitViolation::GpuHoursAhead(_, max_hours) if own_gpu_ms > u128::from(max_hours) * HOUR_MS);
    if matches!(request.start, Start::At(_)) || exceeds_cap_alone {
        return Err(PolicyError::CannotBookAhead(violation).into());
    }
    Ok(Some(violation))
}
