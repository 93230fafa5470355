//! What a request may say, and how its gaps are filled.

use super::*;

#[test]
fn counts_that_no_fleet_could_meet_are_refused_with_their_cause() {
    let nodes = |min, max| Some(NodeRange { min, max });
    let gpus = |total, per_node, per_task| Some(Gpus { total, per_node, per_task, ..Gpus::default() });
    let plain = Resources::default;
    for (resources, cause) in [
        (Resources { tasks: Some(0), ..plain() }, "the number of tasks must be between 1 and 10000000, not 0"),
        (Resources { nodes: nodes(1, u32::MAX), ..plain() }, "the number of nodes must be"),
        (Resources { nodes: nodes(3, 2), ..plain() }, "runs backwards"),
        (Resources { memory: Some(Memory::PerCpu(u64::MAX)), ..plain() }, "memory in MiB must be"),
        (Resources { gpus: gpus(None, None, None), ..plain() }, "without a count"),
        (Resources { gpus: gpus(Some(6), Some(4), None), ..plain() }, "6 GPUs cannot be split into 4 per node"),
        (Resources { gpus: gpus(Some(4), None, Some(2)), tasks: Some(3), ..plain() }, "do not make 4 GPUs"),
        (
            Resources { gpus: gpus(Some(1), None, None), nodes: nodes(2, 2), ..plain() },
            "a GPU count of 1 allows at most 1",
        ),
        (
            Resources { tasks: Some(9), tasks_per_node: Some(4), nodes: nodes(2, 2), ..plain() },
            "needs at least 3 nodes",
        ),
        (Resources { cpus_per_gpu: Some(2), ..plain() }, "no GPU is asked for"),
    ] {
        let refusal = resources.validate().unwrap_err();
        assert!(refusal.is_malformed() && refusal.to_string().contains(cause), "{refusal} should say {cause:?}");
    }
}

#[test]
fn the_policy_and_the_time_fill_in_a_request_spec() {
    let policy = Policy { max_limit: minutes(600), ..Policy::default() };
    let resolve = |limit, start| {
        let request = RequestSpec { limit, start, ..RequestSpec::default() }.resolve(&policy, at(100))?;
        Ok((request.start, request.limit))
    };
    assert_eq!(resolve(TimeLimit::Default, Start::Earliest), Ok((Start::Earliest, minutes(60))));
    assert_eq!(resolve(TimeLimit::Longest, Start::Earliest), Ok((Start::Earliest, minutes(600))));
    assert_eq!(resolve(TimeLimit::Until(at(130)), Start::Earliest), Ok((Start::At(at(100)), minutes(30))));
    assert_eq!(resolve(TimeLimit::Until(at(130)), Start::At(at(120))), Ok((Start::At(at(120)), minutes(10))));
    assert_refused!(
        resolve(TimeLimit::Exactly(Span::from_days(3651)), Start::Earliest),
        InvalidRequest::LimitTooLong { .. }
    );
    assert_refused!(resolve(TimeLimit::Default, Start::At(at(99))), InvalidRequest::InThePast { .. });
    assert_refused!(resolve(TimeLimit::Until(at(110)), Start::At(at(120))), InvalidRequest::EndsBeforeStart { .. });
    assert_refused!(resolve(TimeLimit::Default, Start::NotBefore(Time::MAX)), InvalidRequest::TooFarAhead { .. });
}

#[test]
fn names_that_could_escape_a_path_or_pose_as_a_flag_are_refused() {
    for text in ["", "../x", "a/b", "-rf", ".", "a b", "a\n", &"x".repeat(254)] {
        assert!(text.parse::<NodeName>().is_err(), "{text:?}");
    }
    assert_eq!("H100".parse::<GpuType>(), "h100".parse());
}

#[test]
fn log_patterns_expand_as_in_slurm() {
    let mut record = AllocationRecord::queued(AllocationId(42), submission(Kind::StreamedJob, gpus(0)), at(0));
    record.phase = Phase::Booked(Arc::new(placement(0, [share("b", 0, &[])])));
    for (pattern, path) in [
        ("slurm-%j.out", "/home/ana/slurm-42.out"),
        ("/logs/%x-%u-%N-%5j", "/logs/test-ana-b-00042"),
        ("100%%-%é-%", "/home/ana/100%-%é-%"),
        ("a\\%j", "/home/ana/a%j"),
    ] {
        let paths = LogPaths { directory: "/home/ana/".into(), stdout: pattern.into(), stderr: None, append: false };
        assert_eq!(paths.expand(&record).stdout, path);
    }
}
