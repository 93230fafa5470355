//! Job traces in each format.

use berth_ledger::{Span, TimeLimit};
use proptest::prelude::*;

use super::{refused, seeded};
use crate::trace::{Trace, parse};

const HEADER: &str = "submit_s,user,nodes,gpus,cpus,requested_s,actual_s\n";
const CSV: &str = "submit_s,user,nodes,gpus,cpus,requested_s,actual_s\n100,ana,2,16,,3600,1800\n40,bo,1,0,4,,0.5\n";
const SWF: &str = "; MaxProcs: 128\n\
    1 10 5 600 8 -1 -1 16 900 -1 1 7 1 -1 1 -1 -1 -1\n\
    2 25 0 -1 -1 -1 -1 4 900 -1 5 7 1 -1 1 -1 -1 -1\n\
    3 70 0 30.00 2 1.5 -1 -1 -1.00 -1 1 -1 1 -1 1 -1 -1 -1\n";

const SACCT: &str = "JobID|User|Submit|Start|State|Timelimit|Elapsed|AllocTRES|Partition\n\
    7|ana|2027-01-04T23:59:00|2027-01-05T01:00:00|TIMEOUT|1-00:00:00|1-00:00:21|cpu=8,gres/gpu:a100=4,gres/gpu=4,node=2|p\n\
    7.batch||2027-01-05T01:00:00|2027-01-05T01:00:00|CANCELLED||1-00:00:22|cpu=4,gres/gpu=2,node=1|\n\
    8_1|bo|2027-01-05T00:00:00|2027-01-05T00:00:00|CANCELLED by 0|UNLIMITED|01:05|cpu=2K,gres/gpu:a=1,gres/gpu:b=2,node=3|p\n\
    8_[2-9]|bo|2027-01-05T00:00:00|Unknown|PENDING|UNLIMITED|00:00:00||p\n\
    9|bo|2027-01-05T00:00:00|None|CANCELLED by 0|01:00:00|00:00:00||p\n\
    10|bo|2027-01-05T00:00:00|2027-01-05T00:00:00|RUNNING|01:00:00|00:10:00|cpu=1,node=1|p\n";

/// Each job as `submit user nodes/gpus/cpus requested actual`.
fn jobs(trace: &Trace) -> Vec<String> {
    let jobs = trace.jobs.iter().map(|job| {
        let [nodes, gpus, cpus] = [job.nodes, job.gpus, job.cpus].map(Option::unwrap_or_default);
        let requested = job.requested.unwrap_or_default();
        format!("{} {} {nodes}/{gpus}/{cpus} {requested} {}", job.submit, trace.label(&job.user), job.actual)
    });
    jobs.collect()
}

#[test]
fn a_table_is_put_in_order_of_submission_from_zero() {
    let trace = parse(CSV).unwrap();
    assert_eq!(jobs(&trace), ["0s bo 1/0/4 0s 0.5s", "1m ana 2/16/0 1h 30m"]);
    assert_eq!(Vec::from_iter(trace.jobs.iter().map(|job| job.line)), [3, 2]);
}

#[test]
fn a_table_reads_the_same_as_people_save_it() {
    let saved = "\r\nActual_s, queue ,USER,nodes,gpus,cpus,requested_s,submit_s\r\n\r\n\
        1800,a,\"ana\",2.0,16,,3.6e3, 100\r\n,,,,,,,\r\n0.5,\"b,c\",bo,1,0,4,0,40";
    let trace = parse(saved).unwrap();
    assert_eq!(jobs(&trace), jobs(&parse(CSV).unwrap()));
    assert_eq!((trace.jobs[0].line, trace.jobs[1].line), (6, 4));
    assert_eq!(trace.ignored_columns, ["\"queue\""]);
}

#[test]
fn other_separators_and_line_ends_and_a_repeated_header_change_nothing() {
    let with_semicolons = CSV.replace(',', ";");
    for (saved, clean) in [
        (format!(";;;\n{}", with_semicolons.replace('.', ",")), CSV),
        (with_semicolons, CSV),
        (CSV.replace(',', "\t"), CSV),
        (CSV.replace("40,bo", &format!("{HEADER}40,bo")), CSV),
        (SWF.replace('\n', "\r"), SWF),
        (SACCT.replace('|', "\t").replace('\n', "\r").to_lowercase(), SACCT),
        (SACCT.replace("|p\n", "|\"p\n"), SACCT),
        (SACCT.lines().map(|line| format!("\"{}\"\n", line.replace('|', "\"|\""))).collect(), SACCT),
    ] {
        assert_eq!(jobs(&parse(&saved).unwrap()), jobs(&parse(clean).unwrap()), "{saved}");
    }
}

#[test]
fn comments_and_titles_are_passed_over_and_lines_keep_their_numbers() {
    for clean in [CSV, SWF, SACCT] {
        let trace = parse(clean).unwrap();
        for above in [
            "# exported 2027-02-01\n\n",
            "2027 jobs, all of them\n,,,,,,\n",
            "# submit_s,user,gpus,actual_s\n# \"1, 2, 3, 4\n",
            "$ sacct -P --format JobID,User,Submit,Elapsed\r\nExported on 4 January 2027, 09:00\r\n",
        ] {
            let titled = parse(&format!("{above}{clean}# the end\n")).unwrap();
            assert_eq!((jobs(&titled), titled.jobs[0].line), (jobs(&trace), trace.jobs[0].line + 2), "{above}{clean}");
        }
    }
}

#[test]
fn a_job_above_the_header_is_not_taken_for_a_title() {
    refused(parse(&format!("# jobs\n5,cy,1,1,,,9\n{CSV}")), "line 2: a CSV trace begins with its header");
    refused(parse(&format!("{}\n{SACCT}", SACCT.lines().nth(1).unwrap())), "line 1: a CSV trace begins with its");
    refused(parse(&SWF.replace("1 10 5 600", "1 10 600")), "line 2: a CSV trace begins with its header, and the");
}

#[test]
fn a_user_is_only_a_label() {
    let trace =
        parse(&format!("{HEADER}0,Zoë Martin,1,,,,5\n1,Zoe Martin,1,,,,5\n2,Zoë Martin,1,,,,5\n3,ana,1,,,,5\n"));
    let (trace, labels) = (trace.unwrap(), ["Zoë Martin", "Zoe Martin", "Zoë Martin", "ana"]);
    let users = Vec::from_iter(trace.jobs.iter().map(|job| &job.user));
    assert_eq!(Vec::from_iter(users.iter().map(|user| trace.label(user))), labels);
    assert!(users[0] == users[2] && users[0] != users[1] && users[3].as_str() == "ana");
}

#[test]
fn a_run_that_is_in_two_joined_exports_counts_once() {
    let once = jobs(&parse(SACCT).unwrap());
    assert_eq!(jobs(&parse(&format!("{SACCT}\u{feff}{SACCT}")).unwrap()), once);
    let requeued = SACCT.replace("2027-01-05T01:00:00", "2027-01-07T01:00:00");
    assert_eq!(parse(&format!("{SACCT}{requeued}")).unwrap().jobs.len(), once.len() + 1);
    let ended_since = SACCT.replace("RUNNING", "COMPLETED");
    assert_eq!(parse(&format!("{SACCT}{ended_since}")).unwrap().jobs.len(), once.len() + 1);
    assert_eq!(jobs(&parse(&SWF.repeat(2)).unwrap()), jobs(&parse(SWF).unwrap()));
    let reordered = SACCT.replace("JobID|User", "User|JobID");
    refused(parse(&format!("{SACCT}{reordered}")), "line 8: this header differs from the first");
    // A table has no ids, and a sweep's rows are alike.
    assert_eq!(parse(&CSV.repeat(2)).unwrap().jobs.len(), 4);
}

#[test]
fn joined_swf_logs_keep_their_own_start_times_and_a_jobs_parts_add_nothing() {
    let job = |status| format!("1 10 5 600 8 -1 -1 16 900 -1 {status} 7 1 -1 1 -1 -1 -1\n");
    let logs = format!("; UnixStartTime: 1000\n{0}{1}{2}; UnixStartTime: 4600\n{0}", job(1), job(2), job(3));
    assert_eq!(jobs(&parse(&logs).unwrap()), ["0s 7 0/0/16 15m 10m", "1h 7 0/0/16 15m 10m"]);
}

#[test]
fn swf_prefers_what_was_requested_and_skips_what_never_ran() {
    let trace = parse(SWF).unwrap();
    assert_eq!(jobs(&trace), ["0s 7 0/0/16 15m 10m", "1m unknown 0/0/2 0s 30s"]);
    assert_eq!(trace.skipped, 1);
}

#[test]
fn sacct_gives_the_jobs_that_ran_to_their_end_without_their_steps() {
    let trace = parse(SACCT).unwrap();
    assert_eq!(jobs(&trace), ["0s ana 2/4/8 1d 1d21s", "1m bo 3/3/2048 0s 1m5s"]);
    assert_eq!((trace.skipped, &*trace.ignored_columns[0]), (3, "\"Partition\""));
    assert_eq!(jobs(&parse(&SACCT.replace('\n', "|\r\n")).unwrap()), jobs(&trace));
    let raw =
        "JobIDRaw|Submit|Eligible|TimelimitRaw|ElapsedRaw|NNodes|NCPUS\n1|100|400|2|30|1|4\n2|200|Unknown|1|5|2|2\n";
    assert_eq!(jobs(&parse(raw).unwrap()), ["0s unknown 2/0/2 1m 5s", "3m20s unknown 1/0/4 2m 30s"]);

    refused(parse(&SACCT.replace("01:05", "1h")), "line 4: Elapsed is \"1h\"");
    refused(parse(&SACCT.replace("2027-01-04T", "Ystday ")), "line 2: Submit is \"Ystday 23:59:00\"");
    refused(parse(&SACCT.replace("|ana|", "|a|na|")), "line 2: the header has 9 columns, and this line has 10");
    refused(parse("JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n"), "no column Eligible or Submit; ask");
}

#[test]
fn a_job_asks_for_its_actual_time_if_it_named_none_and_for_no_cpus_on_whole_nodes() {
    let trace = parse(&format!("{HEADER}0,a,4,2,1,,90\n0,a,,,64,,0\n")).unwrap();
    let (shared, whole) = (trace.jobs[0].request_spec(false), trace.jobs[0].request_spec(true));
    assert_eq!(shared.limit, TimeLimit::Exactly(Span::from_secs(90)));
    assert_eq!((shared.resources.tasks, whole.resources.tasks), (Some(4), None));
    assert_eq!(shared.resources.gpus.unwrap().total, Some(4));
    let sized_by_cpus = trace.jobs[1].request_spec(true);
    assert_eq!(
        (sized_by_cpus.resources.tasks, sized_by_cpus.limit),
        (Some(64), TimeLimit::Exactly(Span::from_secs(1)))
    );
}

#[test]
fn a_fault_is_named_with_its_line() {
    for (rows, expected) in [
        ("0,a,1,1,,,5\r\n\r\n0,a,x,1,,,5\r\n", "line 4: nodes is \"x\", which is not a whole number"),
        ("0,a,1.5,1,,,5\n", "line 2: nodes is \"1.5\""),
        ("0,a,1,1,,,-5\n", "line 2: actual_s is \"-5\", which is not a number of seconds"),
        ("nan,a,1,1,,,5\n", "line 2: submit_s is \"nan\""),
        ("0,a,1,1,,1e99,5\n", "line 2: requested_s is \"1e99\""),
        (",a,1,1,,,5\n", "line 2: submit_s is missing"),
        ("0,a,1,1,5\n", "line 2: the header has 7 columns, and this line has 5"),
        ("0,a,1,1,,,\n", "no job that ran"),
    ] {
        refused(parse(&format!("{HEADER}{rows}")), expected);
    }
    refused(
        parse(&CSV.replace("submit_s", "submitted")),
        "has no column submit_s; a CSV trace begins with a line such as",
    );
    refused(parse(&CSV.replace(',', ";").replace("3600", "3.600")), "line 2: requested_s is \"3.600\", which may be");
    refused(parse("submit_s,actual_s\n"), "has no column nodes, gpus or cpus");
    refused(parse("submit_s,gpus,GPUs\n"), "line 1: two columns are called GPUs");
    refused(parse("0,a,1,1,,,5\n"), "line 1: a CSV trace begins with its header");
    refused(parse(&SWF.replace("600", "ten")), "line 2: field 4 (run time) is \"ten\"");
    refused(parse(&format!("a{}", ",".repeat(1000))), "more than 1000 columns");
    refused(parse(" \n"), "no job that ran");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_edit_gives_jobs_in_order_or_one_plain_line(
        sample in prop::sample::select(vec![CSV, SWF, SACCT]),
        at in any::<prop::sample::Index>(),
        cut in 0..4usize,
        text in "([0-9]{1,3}|[0-9]{18,21}|[-.,;|=Ke\" \t\r\n\u{1b}é]|inf){0,6}",
    ) {
        let at = at.index(sample.len() - 4);
        match parse(&[&sample[..at], &text, &sample[at + cut..]].concat()) {
            Ok(trace) => {
                prop_assert!(trace.jobs[0].submit == Span::ZERO && trace.jobs.is_sorted_by_key(|job| job.submit));
            }
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control), "{error}"),
        }
    }
}
