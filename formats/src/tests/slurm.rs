//! The command lines of Slurm's commands, and the import of a site's configuration.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::{now, refused, seeded, utc};
use crate::script;
use crate::slurm::import::{ImportError, Imported, import, parse_lines};
use crate::slurm::{self, Command, CommandLine, CommandLineParser, Format, JobRef, StepRef, Takes, Treatment, Width};

fn parse(command: Command, line: &str) -> Result<CommandLine, slurm::CommandLineError> {
    CommandLineParser::new(command).parse(line.split_whitespace().map(Into::into))
}

#[test]
fn no_two_flags_of_a_command_share_a_name_or_a_letter() {
    for (name, command) in Command::NAMED {
        assert_eq!(command.name(), name);
        let mut seen = BTreeSet::new();
        for flag in command.flags() {
            for spelling in flag.names().map(String::from).chain(flag.short.map(String::from)) {
                assert!(seen.insert(spelling.clone()), "{name} has {spelling} twice");
            }
        }
    }
}

#[test]
fn each_flag_gets_the_treatment_that_the_table_gives_it() {
    for (name, command) in Command::NAMED {
        for flag in command.flags() {
            let line = format!("--{}{}", flag.long(), if flag.takes == Takes::Value { "=1" } else { "" });
            match (flag.treatment, parse(command, &line)) {
                (Treatment::Refused(why), result) => drop(refused(result, why)),
                (Treatment::Ignored(why), Ok(options)) => assert!(options.warnings[0].ends_with(why), "{name} {line}"),
                (Treatment::Honoured, Ok(options)) => drop(refused(options.finish(&[]), flag.long())),
                (Treatment::Shared, Ok(options)) => {
                    assert_ne!(
                        format!("{:?}", options.job),
                        format!("{:?}", CommandLine::default().job),
                        "{name} {line}"
                    );
                }
                (_, Err(error)) => panic!("{name} {line}: {error}"),
            }
        }
    }
}

#[test]
fn every_flag_in_slurms_manual_is_in_the_table() {
    for line in include_str!("../../../tests/fixtures/slurm/flags.txt").lines().filter(|line| !line.starts_with('#')) {
        let (name, spellings) = line.split_once(' ').unwrap();
        let (_, command) = Command::NAMED.into_iter().find(|known| known.0 == name).unwrap();
        for spelling in spellings.split(' ') {
            let (short, long) = spelling.split_once(',').map_or((None, spelling), |it| (it.0.chars().next(), it.1));
            let flag = command.flags().find(|flag| flag.names().any(|known| known == long));
            assert!(flag.is_some_and(|flag| short.is_none() || short == flag.short), "{name} {spelling}");
        }
    }
}

#[test]
fn options_are_read_as_getopt_reads_them() {
    let mut options = parse(Command::Sacct, "-nXPj 1 --jobs=2,3 --form jobid extra -Snow -- -b").unwrap();
    assert_eq!(
        (options.take_list("jobs"), options.operands.clone()),
        (vec!["1".to_owned(), "2".into(), "3".into()], vec!["extra".to_owned(), "-b".into()])
    );
    assert_eq!(
        [options.take_value("format"), options.take_value("starttime")],
        [Some("jobid".to_owned()), Some("now".into())]
    );
    options.finish(&["noheader", "allocations", "parsable2"]).unwrap();

    let options = parse(Command::Srun, "-N 2 -J -odd -o a=b -K ls -l").unwrap();
    let job = options.job.resolve(&now()).unwrap();
    assert_eq!(options.operands, ["ls", "-l"]);
    assert_eq!((job.name.unwrap().as_str(), job.stdout.as_deref()), ("-odd", Some("./a=b")));
    for (line, cause) in
        [("--cpus=1", "ambiguous"), ("--nope", "\"--nope\""), ("-N", "requires"), ("--hold=1", "no argument")]
    {
        refused(parse(Command::Sbatch, line), cause);
    }
}

#[test]
fn the_command_line_outweighs_the_environment_which_outweighs_the_script() {
    let parser = &CommandLineParser::new(Command::Sbatch);
    let text = "#!/bin/sh\r\n#SBATCH -J script -p script -A script --mem-per-cpu=1G\r\n#SBATCH --wait\r\ntrue\r\n";
    let (_, directives) = script::parse_for_sbatch(text.as_bytes(), parser).unwrap();
    let variables = [("SBATCH_JOB_NAME", "variable"), ("SBATCH_PARTITION", "variable"), ("SBATCH_MEM_PER_NODE", "2G")];
    let get = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    let all = parse(Command::Sbatch, "-J typed")
        .unwrap()
        .overriding(parser.parse_environment(false, get).unwrap())
        .overriding(directives);
    let expected = parse(Command::Sbatch, "-J typed -p variable -A script --mem 2G").unwrap();
    assert_eq!(all.job.resolve(&now()), expected.job.resolve(&now()));
    assert!(all.has("wait"));
    refused(
        parser.parse_environment(false, |name| (name == "SBATCH_TIMELIMIT").then(|| "soon".into())),
        "SBATCH_TIMELIMIT: --time",
    );
    refused(script::parse_for_sbatch(b"#!/bin/sh\n\n#SBATCH --x11\n", parser), "line 3: --x11 is refused");
}

#[test]
fn formats_ids_and_past_times_are_read() {
    let format = Format::parse_letters("<%.18i|%%%j").unwrap();
    let shapes = Vec::from_iter(format.columns.iter().map(|it| (&*it.field, it.width, it.align_right, &*it.suffix)));
    assert_eq!(
        (&*format.prefix, shapes),
        ("<", vec![("i", Width::Fixed(18), true, "|%"), ("j", Width::Natural, false, "")])
    );
    refused(Format::parse_letters("%99999999999i"), "is more than");
    refused(Format::parse_sacct_fields("jobid%x"), "no width");

    let jobs = JobRef::parse_list("7_[1-3,9%2],8.batch 9_4").unwrap();
    assert_eq!(
        (jobs.len(), &Vec::from_iter(jobs[0].tasks.as_ref().unwrap().runs())[..], jobs[1].step),
        (3, &[(1, 3), (9, 9)][..], Some(StepRef::Batch))
    );
    refused(JobRef::parse_list("7_x"), "Invalid job id");

    for (text, expected) in [
        ("now-2days", "2027-01-01T15:00:00Z"),
        ("09:00", "2027-01-03T14:00:00Z"),
        ("0102", "2027-01-02T05:00:00Z"),
        ("12/31/26-10:30", "2026-12-31T15:30:00Z"),
        ("2027-01-02T10:00", "2027-01-02T15:00:00Z"),
        ("2027-01-02", "2027-01-02T05:00:00Z"),
    ] {
        assert_eq!(slurm::parse_past_time(text, &now()), Ok(utc(expected)), "{text}");
    }
}

#[test]
fn each_form_of_gpu_bind_gives_its_masks() {
    for (text, first_masks) in [
        ("none", &[u64::MAX][..]),
        ("verbose,closest", &[]),
        ("single:2", &[1, 1, 2, 2]),
        ("per_task:2", &[3, 0xc, 0x30, 0xc0]),
        ("per_task:64", &[u64::MAX]),
        ("map_gpu:3,0*2", &[8, 1, 1]),
        ("mask_gpu:0x3,c", &[3, 12]),
    ] {
        let masks = slurm::parse_gpu_bind(text).unwrap();
        assert_eq!(&masks[..masks.len().min(4)], first_masks, "{text}");
    }
    for text in ["", "near", "none:1", "single:0", "per_task:65", "map_gpu:64", "map_gpu:", "mask_gpu:1*0"] {
        refused(slurm::parse_gpu_bind(text), "is not none");
    }
}

const SITE: &str = "\
# A site
SelectType=select/cons_tres
SelectTypeParameters=CR_Socket_Memory,CR_LLN
PriorityDecayHalfLife = 14-0
AccountingStoragePass=secret
NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=1000 State=UNKNOWN
NodeName=g[1-3] Gres=gpu:4,mps:100 \\
    Features=ib,nvme CoreSpecCount=2 MemSpecLimit=100  # kept for the system
NodeName=c1 Weight=5
NodeSet=fast Feature=ib
PartitionName=DEFAULT MaxTime=1-0
PartitionName=gpu Nodes=fast DefaultTime=30 PriorityTier=3 AllowGroups=\"ml\"
PartitionName=any Nodes=ALL Default=YES
";
const GRES: &str = "\
NodeName=g[1-2] Name=gpu Type=H100 File=/dev/nvidia[0-1] Cores=0-7
NodeName=g[1-2] Name=gpu Type=H100 File=/dev/nvidia[2-3] Cores=8-15
NodeName=g3 Name=gpu Type=a100 File=/dev/nvidia[0-3]
";

fn imported(site: &str, gres: &str) -> Result<Imported, ImportError> {
    import(&parse_lines(site, "slurm.conf")?, &parse_lines(gres, "gres.conf")?)
}

#[test]
fn a_site_is_imported_and_all_that_is_left_out_is_listed() {
    let site = imported(SITE, GRES).unwrap();
    let shape = "sockets = 2\ncores_per_socket = 8\nthreads_per_core = 2\n";
    let with_gpus = format!("{shape}memory_mib = 900\nreserved_cores = '7,15'\nfeatures = ['ib', 'nvme']\n");
    let expected = format!(
        "[policy]\nunit = 'socket'\ndefault_memory = 'node'\nhalf_life_s = 1209600\n\
         partitions.gpu = {{ nodes = 'g[1-3]', default_limit_s = 1800, max_limit_s = 86400, priority = 2 }}\n\
         partitions.any = {{ nodes = 'c1,g[1-3]', default_limit_s = 86400, max_limit_s = 86400, default = true }}\n\
         [[nodes]]\nnames = 'g[1-2]'\n{with_gpus}\
         gpus = [{{ type = 'h100', count = 2, cores = '0-7' }}, {{ type = 'h100', count = 2, cores = '8-15' }}]\n\
         [[nodes]]\nnames = 'g3'\n{with_gpus}gpus = [{{ type = 'a100', count = 4 }}]\n\
         [[nodes]]\nnames = 'c1'\n{shape}memory_mib = 1000\n"
    );
    let [found, expected] = [&site.fleet, &expected].map(|text| crate::fleet::parse(text).unwrap());
    assert_eq!(Vec::from_iter(found.nodes()), Vec::from_iter(expected.nodes()));
    assert_eq!(
        [found.policy, crate::fleet::parse_policy(&site.policy).ok()],
        [expected.policy.clone(), expected.policy]
    );
    let skipped = Vec::from_iter(site.skipped.iter().map(|it| format!("{} {}", it.location, it.setting))).join("; ");
    assert_eq!(
        skipped,
        "slurm.conf:9 Weight=5; slurm.conf:7 Gres=mps:100; slurm.conf:3 SelectTypeParameters=CR_LLN; \
         slurm.conf:5 AccountingStoragePass=...; slurm.conf:12 AllowGroups=ml"
    );

    let as_saved = super::from_windows(&SITE.to_lowercase());
    assert_eq!(imported(&as_saved, &GRES.replace('\n', "\r\n\r\n")).unwrap().fleet, site.fleet);
}

#[test]
fn a_site_reads_the_same_with_any_line_ends() {
    let clean = imported(SITE, GRES).unwrap();
    for end in ["\r\n", "\r"] {
        let site = imported(&SITE.replace('\n', end), &GRES.replace('\n', end)).unwrap();
        assert_eq!((&site.fleet, &site.skipped), (&clean.fleet, &clean.skipped));
    }
}

#[test]
fn a_fault_in_a_sites_configuration_is_named_with_its_line() {
    for (site, cause) in [
        ("\nNodeName=a Sockets=two", "slurm.conf:2: Sockets: \"two\" is not a count"),
        ("NodeName=a\nNodeName=a", "slurm.conf:2: node a is described twice"),
        ("NodeName=a\nPartitionName=p Nodes=b", "slurm.conf:2: Nodes: there is no node b"),
        ("NodeName=a Gres=gpu:x:y", "slurm.conf:1: Gres"),
        ("NodeName=a Gres=gpu:9999", "slurm.conf:1: "),
        ("NodeName=a[0-99999999]", "more than"),
        ("NodeName a", "slurm.conf:1: \"NodeName\" is not of the form"),
        ("ClusterName=x", "no NodeName"),
    ] {
        refused(imported(site, ""), cause);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_text_makes_a_parser_panic(text in "[-%.#_=,:/ \\[\\]0-9aijé]{0,14}") {
        let _ = (Format::parse_letters(&text), Format::parse_names(&text), Format::parse_sacct_fields(&text), JobRef::parse_list(&text));
        let _ = (slurm::parse_past_time(&text, &now()), parse(Command::Squeue, &text));
        let _ = imported(&format!("NodeName=a CPUs={text}\n"), &format!("Name=gpu File={text}"));
    }
}
