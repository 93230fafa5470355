//! What the commands print, and what they do with each flag.

use berth_formats::slurm::{Command, Takes, Treatment};

use super::FIXTURES;
use crate::harness::{Cli, fleet};
use crate::support::slurm::SlurmShell;

#[test]
fn an_imported_site_prints_what_a_real_slurm_printed() {
    let folder = tempfile::tempdir().unwrap();
    let cli = Cli::in_folder(folder.path());
    std::fs::write(folder.path().join("site.conf"), format!("Include {FIXTURES}/slurm*.conf\n")).unwrap();
    let report = cli.ok("import site.conf");
    assert!(report.contains("3 nodes") && report.contains("slurm.conf:5  DefMemPerCPU=1024"), "{report}");
    cli.refuses("import site.conf", 1, "fleet.toml exists");
    std::fs::write(folder.path().join("loop.conf"), "include loop.conf\n").unwrap();
    cli.refuses("import loop.conf --out other", 2, "does one include itself?");

    let slurm = SlurmShell::start(1, &std::fs::read_to_string(folder.path().join("fleet.toml")).unwrap());
    let (found, expected) =
        (slurm.ok(&format!("{FIXTURES}/layouts.sh")), include_str!("../../fixtures/slurm/layouts.txt"));
    for (found, expected) in found.split("\n$ ").zip(expected.split("\n$ ")) {
        assert!(found == expected, "Berth:\n{found}\nSlurm:\n{expected}");
    }
    assert_eq!(found.len(), expected.len());
}

#[test]
fn each_command_acts_on_every_flag_that_the_table_calls_honoured() {
    let slurm = SlurmShell::start(1, &fleet(1, 1));
    slurm.cluster.write("1", "n1");
    for (name, command) in Command::NAMED {
        let operands = match command {
            Command::Sbatch => "--test-only <<<'#!/bin/sh'",
            Command::Srun | Command::Salloc => "-N2 true",
            Command::Scancel => "99",
            Command::Scontrol => "ping",
            Command::Sacctmgr => "list user",
            Command::Squeue | Command::Sacct | Command::Sinfo => "",
        };
        let flags = command.flags().filter(|flag| flag.treatment == Treatment::Honoured && flag.long() != "iterate");
        for flag in flags {
            let line =
                format!("{name} --{}{} {operands}", flag.long(), if flag.takes == Takes::Value { "=1" } else { "" });
            let output = slurm.run(&line);
            assert!(
                matches!(output.status, Some(0 | 1 | 255)) && !output.stderr.contains("no meaning"),
                "{line}: {output:?}"
            );
        }
    }
}

#[test]
fn failures_have_slurms_statuses_and_a_name_stays_text() {
    let slurm = SlurmShell::start(1, &fleet(1, 1));
    slurm.fails("sbatch --nope", 255, "sbatch: error: unrecognized option");
    slurm.fails("sbatch -N2 --wrap true", 1, "Batch job submission failed");
    slurm.fails("sbatch missing.sh", 1, "missing.sh");
    slurm.fails("sbatch -M elsewhere --wrap true", 1, "this cluster is berth");
    slurm.fails("scontrol show job 99", 1, "Invalid job id specified");
    slurm.fails("squeue -j 99", 1, "Invalid job id specified");
    slurm.fails("sacct -o nope", 1, "Invalid field requested");
    slurm.fails("scancel", 1, "No job identification provided");
    assert_eq!(slurm.ok("scancel 99; sinfo -ho %P"), "all*\n");
    assert_eq!(
        slurm.ok("sbatch -Q -H -p all -J $'a\\nb' --wrap true; squeue -ho %j; sacct -nPo jobname"),
        "a\\nb\na\\nb\n"
    );

    slurm.cluster.cli.ok("shims bin");
    slurm.ok("mkdir taken; echo mine >taken/srun");
    slurm.cluster.cli.refuses("shims taken", 1, "taken/srun exists");
    assert_eq!(slurm.ok("ls taken; cat taken/srun"), "srun\nmine\n");
}
