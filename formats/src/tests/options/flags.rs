//! Job flags on a command line, and how they merge with those of a script.

use berth_ledger::{Gpus, Memory, NodeRange, RequestSpec, Resources, Span, Start, TimeLimit};
use clap::{CommandFactory, Parser};

use crate::options::{FlagError, JobFlags, ResolvedJob};
use crate::tests::{now, refused, utc};

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true)]
struct Run {
    #[command(flatten)]
    flags: JobFlags,
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

pub(crate) fn flags(line: &str) -> JobFlags {
    let run = Run::try_parse_from(line.split_whitespace().chain(["hostname", "-N"])).unwrap();
    assert_eq!(run.command, ["hostname", "-N"], "{line}");
    run.flags
}

pub(crate) fn resolve(line: &str) -> Result<ResolvedJob, FlagError> {
    flags(line).resolve(&now())
}

pub(crate) fn resources(line: &str) -> Resources {
    resolve(line).unwrap().spec.resources
}

#[test]
fn short_flags_have_slurms_meanings() {
    let job =
        resolve("-t15m -N2-3 -n4 -c24 -g 1 -J fit -p a,b -w n[1-2] -x n3 -C ib&nvme -D /d -o out -e err").unwrap();
    let resources = Resources {
        nodes: Some(NodeRange { min: 2, max: 3 }),
        tasks: Some(4),
        cpus_per_task: Some(24),
        gpus: Some(Gpus { per_task: Some(1), ..Gpus::default() }),
        partitions: vec!["a".parse().unwrap(), "b".parse().unwrap()],
        features: vec!["ib".parse().unwrap(), "nvme".parse().unwrap()],
        named_nodes: ["n1".parse().unwrap(), "n2".parse().unwrap()].into(),
        excluded_nodes: ["n3".parse().unwrap()].into(),
        ..Resources::default()
    };
    assert_eq!(
        job.spec,
        RequestSpec { resources, limit: TimeLimit::Exactly(Span::from_secs(900)), ..RequestSpec::default() }
    );
    assert_eq!([job.directory, job.stdout, job.stderr].map(Option::unwrap), ["/d", "out", "err"]);
    assert_eq!((job.name.unwrap().as_str(), job.append, job.warnings.len()), ("fit", false, 0));
}

#[test]
fn no_flags_leave_everything_to_the_planner() {
    assert_eq!(resolve("").unwrap().spec, RequestSpec::default());
}

#[test]
fn a_later_value_replaces_an_earlier_one() {
    let later = "-n2 --mem=2G -o b --gpus-per-task=2 --exclusive --open-mode=Append --tasks-per-node=2";
    let earlier = "-n1 --mem=1G -o a -g1 --exclusive --ntasks-per-node=1";
    let job = resolve(&format!("{earlier} {later}")).unwrap();
    assert_eq!(job, resolve(later).unwrap());
    assert!(job.append && job.spec.resources.exclusive);
}

#[test]
fn memory_is_in_mebibytes_however_it_is_spelled() {
    for (size, mib) in [("64", 64), ("1025k", 2), ("3MB", 3), ("2g", 2048), ("150Gb", 153_600), ("1TiB", 1 << 20)] {
        assert_eq!(resources(&format!("--mem={size}")).memory, Some(Memory::PerNode(mib)), "{size}");
    }
    assert_eq!(resources("--mem=0").memory, Some(Memory::WholeNode));
    assert_eq!(resources("--mem-per-cpu 1G").memory, Some(Memory::PerCpu(1024)));
    assert_eq!(resources("-G1 --mem-per-gpu 1G").memory, Some(Memory::PerGpu(1024)));
}

#[test]
fn gres_counts_gpus_on_each_node() {
    for (gres, kind, count) in [
        ("gpu", None, 1),
        ("gpu:4", None, 4),
        ("gpu:2080ti", Some("2080ti"), 1),
        ("gpu:3090:2", Some("3090"), 2),
        ("GPU:H100:2", Some("h100"), 2),
        ("gres/gpu:2", None, 2),
        ("gres:gpu:a100:2", Some("a100"), 2),
    ] {
        let expected = Gpus { kind: kind.map(|kind| kind.parse().unwrap()), per_node: Some(count), ..Gpus::default() };
        assert_eq!(resources(&format!("--gres={gres}")).gpus, Some(expected), "{gres}");
    }
}

#[test]
fn gpu_counts_hold_together_and_share_a_type() {
    let expected =
        Gpus { kind: "h100".parse().ok(), total: Some(8), per_node: Some(4), per_task: Some(2), ..Gpus::default() };
    assert_eq!(resources("-G8 --gpus-per-node=H100:4 --gres=gpu:h100:4 -g2").gpus, Some(expected));
}

#[test]
fn a_count_of_zero_asks_for_no_gpu() {
    for line in ["-G0", "-g0", "--gpus-per-node=h100:0", "--gres=gpu:0", "--gres=none"] {
        assert_eq!(resources(line).gpus, None, "{line}");
    }
    assert_eq!(resources("--gpus-per-task=0 --gres=gpu:2"), resources("--gres=gpu:2"));
}

#[test]
fn more_nodes_than_tasks_are_lowered_with_a_warning() {
    let job = resolve("-N4 -n2").unwrap();
    assert_eq!(job.spec.resources.nodes, Some(NodeRange { min: 2, max: 2 }));
    assert_eq!(job.warnings, ["--nodes is lowered from 4 to 2, the number of tasks"]);
    assert!(resolve("-N1-4 -n2").unwrap().warnings.is_empty());
}

#[test]
fn an_end_given_as_a_time_of_day_follows_the_start() {
    let spec = resolve("--at 09:00 --until 11:00").unwrap().spec;
    assert_eq!(spec.start, Start::At(utc("2027-01-04T14:00:00Z")));
    assert_eq!(spec.limit, TimeLimit::Until(utc("2027-01-04T16:00:00Z")));
    let spec = resolve("-b now+1h --until now+3h").unwrap().spec;
    assert_eq!(spec.start, Start::NotBefore(utc("2027-01-03T16:00:00Z")));
    assert_eq!(spec.limit, TimeLimit::Until(utc("2027-01-03T18:00:00Z")));
}

#[test]
fn a_flux_shell_option_never_becomes_a_file() {
    let job = resolve("-o mpibind=on -o run.out -o output.stdout.path=/tmp/x").unwrap();
    assert_eq!((job.stdout.as_deref(), job.warnings.len()), (Some("run.out"), 2));
    assert!(job.warnings[0].starts_with("-o \"mpibind=on\" is ignored"));
    assert_eq!(resolve("-o mpibind=on").unwrap().stdout, None);
    for file in ["./lr=0.1", "logs/lr=0.1", "lr=0.1-%j.out"] {
        assert_eq!(resolve(&format!("-o {file}")).unwrap().stdout.as_deref(), Some(file));
    }
}

#[test]
fn export_chooses_the_environment() {
    for (line, expected) in [
        ("", "A=1 B=2"),
        ("--export=all", "A=1 B=2"),
        ("--export=NONE", ""),
        ("--export=NIL", ""),
        ("--export=B,UNSET", "B=2"),
        ("--export=C=x=y,D=", "C=x=y D="),
        ("--export=A=9,ALL", "A=9 B=2"),
        ("--export=C='1,2',\"D=3,4\",E=it's", "C=1,2 D=3,4 E=it's"),
    ] {
        let own = [("A", "1"), ("B", "2")].map(|(name, value)| (name.to_owned(), value.to_owned()));
        let environment = resolve(line).unwrap().export.apply(own);
        let pairs: Vec<_> = environment.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(pairs.join(" "), expected, "{line}");
    }
}

#[test]
fn malformed_flags_name_their_cause() {
    for (line, expected) in [
        ("-N0", "the number of nodes must be between 1 and 100000, not 0"),
        ("-N1 -n0", "the number of tasks must be between 1"),
        ("-N4-2", "runs backwards"),
        ("-N -1", "--nodes: \"-1\" is not a count"),
        ("-c 99999999999", "--cpus-per-task: \"99999999999\" is too large"),
        ("-G two", "--gpus: \"two\" is not a count"),
        ("--gres=gpu:1.5", "--gres: \"1.5\" is not a count"),
        ("--gres=4", "not of the form gpu[:TYPE][:N]"),
        ("--gres=gpu:1000", "GPUs per node must be between"),
        ("--gres=gpu:1 --gpus-per-node=2", "--gres and --gpus-per-node exclude each other"),
        ("--mem=1.5G", "--mem: \"1.5G\" is not a size"),
        ("--mem=99999999999999T", "is too large"),
        ("--mem-per-cpu=0", "memory in MiB must be between 1"),
        ("--mem=1 --mem-per-cpu=1", "--mem and --mem-per-cpu exclude each other"),
        ("--cpus-per-gpu=2", "no GPU is asked for"),
        ("-t 5 --until noon", "--time and --until exclude each other"),
        ("-b noon --at noon", "--begin and --at exclude each other"),
        ("--at now+2h --until now+1h", "is not after the start"),
        ("-t soon", "--time: \"soon\" is not a duration"),
        ("-p a,,b", "--partition: \"\" is not a valid name"),
        ("-w n[1-100001]", "--nodelist: the list has more than 100000 names"),
        ("-w n1 -x n[1-2]", "both named and excluded"),
        ("--output=", "--output: the path is empty"),
        ("--open-mode=wipe", "is not append or truncate"),
        ("--export=NONE,A", "NONE or NIL alone"),
        ("--export=A=1,2", "\"2\" is not a variable's name"),
        ("--array=1-4 -N0", "the number of nodes"),
    ] {
        assert!(refused(resolve(line), expected).is_malformed(), "{line}");
    }
}

#[test]
fn what_would_change_the_job_is_refused_with_the_reason() {
    for (line, expected) in [
        ("-d afterburstbuffer:1", "--dependency is refused: Berth has no dependency of type afterburstbuffer"),
        ("--pty", "--pty is refused"),
        ("-m cyclic,Pack", "--distribution is refused"),
        ("-m block:block:cyclic", "the third part can only be block"),
        ("-G1 --gres-flags=one-task-per-sharing", "shares no GPU between jobs"),
        ("--x11", "--x11 is refused"),
        ("--exclusive=user", "--exclusive is refused"),
        ("-C ib*2", "--constraint is refused: this release does not count the nodes"),
        ("-C [r1|r2]", "does not choose one feature for all nodes"),
        ("--gres=gpu:1,tmp:10G", "no generic resource but gpu, so not \"tmp\""),
        ("-G a100:1,h100:1", "only --gres and --gpus-per-node can ask for GPUs of several types"),
        ("-G a100:2 -g h100:1", "this is both a100 and h100"),
    ] {
        assert!(!refused(resolve(line), expected).is_malformed(), "{line}");
    }
}

#[test]
fn no_hidden_flag_is_dropped_silently() {
    Run::command().debug_assert();
    let command = Run::command();
    let hidden: Vec<_> = command.get_arguments().filter(|arg| arg.is_hide_set()).collect();
    assert!(hidden.len() > 50);
    for arg in hidden {
        let long = format!("--{}", arg.get_long().unwrap());
        let counts = arg.get_num_args().map_or((1, 1), |range| (range.min_values(), range.max_values()));
        let shorts = arg.get_short().map(|short| format!("-{short}"));
        for flag in shorts.iter().chain([&long]) {
            for line in (counts.0..=counts.1).map(|count| format!("{flag}{}", "=1".repeat(count))) {
                match resolve(&line) {
                    Ok(job) => assert!(job.warnings[0].starts_with(&format!("{long} is ignored: ")), "{line}"),
                    Err(error) => assert!(error.to_string().starts_with(&format!("{long} is refused: ")), "{line}"),
                }
            }
        }
    }
}

#[test]
fn the_command_line_replaces_the_script_whichever_form_it_took() {
    let script = "-J a -N2 --mem-per-cpu=1G -t 5 -b noon --gres=gpu:1 --cpus-per-gpu=2 -o a --qos=low";
    let over = |line| flags(line).overriding(flags(script)).resolve(&now());
    let line = "--mem=8G --until 16:00 --at 15:00 --gpus-per-node=2 -c4 -o b --mail-type=END";
    assert_eq!(over(line), resolve(&format!("-J a -N2 --qos=low {line}")));
    assert_eq!(over(""), resolve(script));
    assert_eq!(over("-o mpibind=on").unwrap().stdout.as_deref(), Some("a"));
}
