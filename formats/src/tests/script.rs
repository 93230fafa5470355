//! Batch scripts and their `#SBATCH` lines.

use berth_ledger::{Span, TimeLimit};

use super::{now, refused};
use crate::options::ResolvedJob;
use crate::script::{self, MAX_BYTES, Script, ScriptError};

fn parse(header: &str) -> Result<Script, ScriptError> {
    script::parse(format!("#!/bin/sh\n{header}\ntrue\n").as_bytes())
}

fn job(header: &str) -> ResolvedJob {
    parse(header).unwrap().flags.resolve(&now()).unwrap()
}

#[test]
fn values_are_unquoted_but_not_expanded() {
    for (arguments, name) in [
        (r#"-J "two words" # it's a comment"#, "two words"),
        ("--job-name='a # b'", "a # b"),
        ("-J tight#comment", "tight"),
        (r"-J a\#b\ c", "a#b c"),
        (r#"-J "say \"hi\"""#, "say \"hi\""),
        ("\t-N 1\t-J ${USER}_$(id)", "${USER}_$(id)"),
    ] {
        assert_eq!(job(&format!("#SBATCH {arguments}")).name.unwrap().as_str(), name);
    }
}

#[test]
fn a_later_directive_replaces_an_earlier_one_and_disabled_ones_do_nothing() {
    let header =
        "#SBATCH -t 5 -n 2\n\n  # note\n#SBATCH\n#SBATCH --time=7\n##SBATCH -t 8\n# SBATCH -t 9\n#sbatch -t 10";
    let spec = job(header).spec;
    assert_eq!((spec.limit, spec.resources.tasks), (TimeLimit::Exactly(Span::from_secs(420)), Some(2)));
    assert!(parse(header).unwrap().warnings.is_empty());
}

#[test]
fn flags_that_need_each_other_may_be_on_different_lines() {
    assert_eq!(job("#SBATCH --cpus-per-gpu=2\n#SBATCH -G 1"), job("#SBATCH --cpus-per-gpu=2 -G 1"));
}

#[test]
fn a_long_flag_may_be_cut_to_what_is_unique() {
    let short = job("#SBATCH --part=gpu --out=o --ntasks-per-n=2 --job=a");
    assert_eq!(short, job("#SBATCH --partition=gpu --output=o --ntasks-per-node=2 --job-name=a"));
}

#[test]
fn lines_that_are_not_obeyed_earn_a_warning() {
    let header = "#SBATCH --parsable -W\n  #SBATCH -n 2\n#PBS -l ncpus=2\nset -e\n#SBATCH -n 3\n#SBATCH --nonsense";
    let expected = [
        "line 2: --parsable is ignored: it works only on the command line",
        "line 2: --wait is ignored: it works only on the command line",
        "line 3: #SBATCH is ignored unless it starts in column one",
        "line 4: #PBS is ignored: only #SBATCH lines are read",
        "line 6: #SBATCH is ignored (as are 1 more): directives stop at the first command, on line 5",
    ];
    assert_eq!(parse(header).unwrap().warnings, expected);
    assert_eq!(job(header).spec.resources.tasks, None);
}

#[test]
fn a_script_saved_on_windows_runs_like_a_clean_one() {
    let script = script::parse(b"#!/bin/sh\r\n# caf\xe9\r\n#SBATCH -J a # \xff\r\n\r\nprintf 'a\rb'\r\n").unwrap();
    assert_eq!(script.text, b"#!/bin/sh\n# caf\xe9\n#SBATCH -J a # \xff\n\nprintf 'a\rb'\n");
    assert_eq!(script.flags.resolve(&now()).unwrap().name.unwrap().as_str(), "a");
}

#[test]
fn a_script_with_a_byte_order_mark_reaches_its_node_as_plain_utf8() {
    let saved = "\u{feff}#!/bin/sh\r\n#SBATCH -J é\r\necho é\r\n";
    for bytes in [saved.into(), Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes))] {
        assert_eq!(script::parse(&bytes).unwrap().text, "#!/bin/sh\n#SBATCH -J é\necho é\n".as_bytes());
    }
    refused(script::parse(b"\xef\xbb\xbf#!/bin/sh\n# caf\xe9\n"), "line 2: this is not UTF-8 text; save the file");
}

#[test]
fn a_bad_directive_is_refused_with_its_line() {
    for (arguments, expected) in [
        ("--partiton=gpu", "unknown flag \"--partiton\"; did you mean --partition?"),
        ("--help", "unknown flag \"--help\""),
        ("--\u{1b}[2J", "unknown flag"),
        ("--mem-per=1G", "--mem-per could be any of --mem-per-cpu, --mem-per-gpu"),
        ("-J two words", "\"words\" is not a flag"),
        ("-J 'open", "a quote is not closed"),
        ("--time", "--time needs a value"),
        ("--requeue=1", "--requeue takes no value"),
        ("--time=soon", "--time: \"soon\" is not a duration"),
        ("--begin=soon", "--begin: \"soon\" is not a time"),
        ("--nodes=0", "the number of nodes must be between"),
        ("-w n[0-99999999999]", "--nodelist: the list has more than"),
        ("--mem-per-cpu=1G", "--mem and --mem-per-cpu exclude each other"),
    ] {
        let script = parse(&format!("#SBATCH --mem=1G\n#SBATCH {arguments}"));
        assert!(refused(script, &format!("line 3: {expected}")).is_malformed(), "{arguments}");
    }
    refused(script::parse(b"#!/bin/sh\n#SBATCH -J caf\xe9\n"), "line 2: the directive is not UTF-8");
}

#[test]
fn what_this_release_lacks_is_refused_but_not_malformed() {
    assert!(!refused(parse("#SBATCH --licen=matlab:1"), "line 2: --licenses is refused").is_malformed());
    assert!(!refused(parse("#SBATCH hetjob"), "line 2: hetjob is refused").is_malformed());
    for jobspec in ["version: 1\nresources:\n  - type: node\n", r#"{"resources": [], "version": 1}"#] {
        assert!(!refused(script::parse(jobspec.as_bytes()), "Flux jobspec").is_malformed());
    }
}

#[test]
fn what_is_not_a_script_is_refused() {
    let mut longest = b"#!/bin/sh\n".to_vec();
    longest.resize(MAX_BYTES, b'#');
    assert!(script::parse(&longest).is_ok());
    longest.push(b'#');
    for (bytes, expected) in [
        (&longest[..], "larger than 1 MiB"),
        (b"", "empty"),
        (b" \r\n", "empty"),
        (b"echo hi\n", "starts with #!"),
        (b"#!\necho hi\n", "starts with #!"),
        (b"#!/bin/sh\r#SBATCH -N2\recho hi\r", "CR alone"),
        (b"\x7fELF\x02\0", "line 1: this is not UTF-8 text; save the file as UTF-8, or if it is a program"),
        (b"#!/bin/sh\n\0", "line 2: a NUL byte"),
    ] {
        assert!(refused(script::parse(bytes), expected).is_malformed());
    }
}
