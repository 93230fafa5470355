//! An ordinary event costs about the same beside ten times the waiting work that it cannot help.

use std::sync::Arc;

use berth_ledger::*;

use super::load::Load;
use crate::placement::Placer;
use crate::tests::scenario::*;
use crate::{PlanContext, SubmissionDraft};

/// Node `a` is full for a day. A short job has one GPU of `b`, whose other is taken for a day too.
///
/// `flags` gives each waiting job. The short job ends, and then a far window is booked and cancelled.
fn cost_of_events(count: u64, bookings: u64, edit: fn(&mut Policy), flags: fn(u64) -> String) -> u64 {
    let mut load = Load::new(&(fleet("a", 2) + &fleet("b", 2) + "features = ['small']\n"));
    load.job("-g2 -t1440 -wa");
    load.job("-g1 -t1440 -wb --mem=4000");
    let short = load.job("-g1 -t10 -wb");
    // What comes free is thus free for only an hour.
    let mut rest_of_day = draft(Kind::Reservation, "-g1 -t1380 -wb");
    rest_of_day.spec.start = Start::At(minute(60));
    load.try_submit("ana", rest_of_day).unwrap();
    load.edit_policy(|policy| {
        (policy.bounds.bookings_per_user, policy.bounds.gpu_hours_per_user) = (bookings, 100_000);
        edit(policy);
    });
    (0..count).for_each(|at| _ = load.try_submit("bo", draft(Kind::StreamedJob, &flags(at))).unwrap());
    load.settle();

    load.end(short);
    let ending = load.settle();
    let far = load.window(minute(100_000), "-g1");
    load.turn(|scheduler, write| scheduler.cancel(write, far, 0)).unwrap();
    let cancel = load.settle();
    assert_eq!(load.ledger().started_by_end().len(), 2);
    ending.total + cancel.total
}

#[track_caller]
fn assert_flat(bookings: u64, edit: fn(&mut Policy), flags: fn(u64) -> String) {
    let [small, large] = [40, 400].map(|count| cost_of_events(count, bookings, edit, flags));
    assert!(large <= small * 3 / 2, "{small}, and then {large}, for such as {}", flags(1));
}

const HOPELESS: [fn(u64) -> String; 7] = [
    |_| "-g2 -t10".into(),
    |at| format!("-g1 -t{} --mem={}", 61 + at % 50, 100 + at),
    |at| format!("-g1 -t10 --mem={}", 4001 + at),
    |at| format!("--gpus=2 -t{} --mem={}", 1 + at % 50, 100 + at),
    |at| format!("-g1 -t10 -wa --mem={}", 100 + at),
    |at| format!("-g1 -t10 -xb --mem={}", 100 + at),
    // Each is too wide or too long.
    |at| format!("{} --mem={}", ["-g2 -t5", "-g1 -t100"][at as usize % 2], 100 + at),
];

#[test]
fn queued_jobs_that_do_not_fit_cost_nothing() {
    HOPELESS.into_iter().for_each(|flags| assert_flat(4, |_| (), flags));
}

#[test]
fn bookings_that_do_not_fit_cost_nothing() {
    HOPELESS.into_iter().for_each(|flags| assert_flat(1000, |_| (), flags));
}

#[test]
fn jobs_that_a_bound_or_a_cap_holds_back_cost_nothing() {
    let too_long = HOPELESS[1];
    assert_flat(1000, |policy| policy.bounds.horizon = Span::from_secs(3600), too_long);
    assert_flat(1000, |policy| policy.bounds.gpu_hours_per_user = 4, too_long);
    let cap_hours = |policy: &mut Policy| {
        let rules = Arc::make_mut(&mut policy.sharing).users.entry("bo".parse().unwrap()).or_default();
        rules.entitlement.caps.gpu_hours_ahead = Some(4);
    };
    assert_flat(1000, cap_hours, too_long);
}

#[test]
fn jobs_at_their_users_cap_cost_nothing_on_an_idle_fleet() {
    let cost = |count: u64, bookings| {
        let mut load = Load::new(&fleet("n[1-4]", 2));
        load.edit_policy(|policy| {
            policy.bounds.bookings_per_user = bookings;
            Arc::make_mut(&mut policy.sharing).user_caps.gpus = Some(1);
        });
        let other = load.job("-g1 -t10");
        for flags in (0..count).map(|at| format!("-g1 -t30 --mem={}", 100 + at)) {
            load.try_submit("bo", draft(Kind::StreamedJob, &flags)).unwrap();
        }
        load.settle();
        load.end(other);
        load.settle().total
    };
    for bookings in [4, 1000] {
        let (small, large) = (cost(40, bookings), cost(400, bookings));
        assert!(large <= small * 3 / 2, "{small}, and then {large}");
    }
}

#[test]
fn the_one_job_that_fits_is_found_among_many_that_do_not() {
    for bookings in [4, 1000] {
        let mut load = Load::new(&fleet("a", 2));
        load.edit_policy(|policy| policy.bounds.bookings_per_user = bookings);
        load.job("-g1 -t1440 --mem=4000");
        let short = load.job("-g1 -t1440 --mem=100");
        let jobs = Vec::from_iter(
            (0..200).map(|at| load.job(&format!("-g1 -t10 --mem={}", if at == 150 { 4000 } else { 4001 + at }))),
        );
        load.settle();
        load.end(short);
        load.settle();
        assert!(load.ledger().live(jobs[150]).unwrap().run().is_some());
    }
}

/// Flags that bear on what a request needs, a few at a time.
fn random_flags(rng: &mut fastrand::Rng) -> String {
    let choices: [&[&str]; 6] = [
        &["-g1", "--gpus=2", "--gpus=3", "--gpus=5", "--gres=gpu:2", "--gpus-per-task=1", "--gpus-per-socket=1"],
        &["-N1", "-N2", "-N1-3", "-n3", "-n12", "--ntasks-per-node=2", "-N2 -n5", "-n4 --overcommit"],
        &["-c2", "-c5", "--cpus-per-gpu=3", "--exclusive"],
        &["--mem=500", "--mem=6000", "--mem-per-cpu=900", "--mem-per-gpu=3000"],
        &["-wb1", "-xa1", "-xa1,a2,b1", "-wa1,b1,b2", "-C big"],
        &["-t2", "-t30", "-t600", "-t20 --deadline 01:00"],
    ];
    let picks = choices.iter().filter_map(|flags| flags.get(rng.usize(..2 * flags.len())).copied());
    Vec::from_iter(picks).join(" ")
}

#[test]
fn the_sieve_never_hides_a_request_that_a_search_would_place() {
    let mut fits = 0;
    for seed in 0..24 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut load = Load::new(&(fleet("a[1-2]", 4) + "features = ['big']\n" + &fleet("b[1-2]", 2) + &fleet("c", 0)));
        let books_ahead = seed % 2 == 0;
        load.edit_policy(|policy| {
            policy.bounds.bookings_per_user = if books_ahead { 1000 } else { 1 };
            policy.unit = [AllocationUnit::Core, AllocationUnit::Cpu, AllocationUnit::Node][seed as usize % 3];
            policy.bounds.gpu_hours_per_user = 100_000;
            policy.gpu_share = seed % 8 < 6;
            Arc::make_mut(&mut policy.sharing).user_caps.gpus = (seed % 5 == 0).then_some(7);
        });
        // With these two it has no bookings left to make, so its further requests can only start.
        (0..2).for_each(|_| _ = load.job("-t1 --begin 23:00"));
        for _ in 0..40 {
            let Some(mut spec) = try_spec(&random_flags(rng)) else { continue };
            spec.options.hold = true;
            let held = SubmissionDraft::new(Kind::StreamedJob, "test".parse().unwrap(), spec);
            let Ok(id) = load.try_submit("ana", held) else { continue };
            let (job, latest) = (load.ledger().live(id).unwrap(), if books_ahead { Time::MAX } else { minute(0) });
            let placer = Placer::new(PlanContext::of(load.ledger(), minute(0)), job).unwrap();
            let found = placer.earliest(&placer.search().unwrap(), latest, &|_| true).map(|it| it.window.start);
            drop(placer);

            load.turn(|scheduler, write| scheduler.release(write, id)).unwrap();
            load.settle();
            let job = load.ledger().live(id).unwrap();
            assert_eq!(job.placement().map(|it| it.window.start), found, "seed {seed}: {:?}", job.request());
            fits += u32::from(found.is_some());
            if found.is_none() {
                load.turn(|scheduler, write| scheduler.cancel(write, id, 0)).unwrap();
            }
        }
    }
    assert!(fits > 200, "{fits}");
}
