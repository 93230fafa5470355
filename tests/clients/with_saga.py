"""A job whose script has -N 1, -n 40, --ntasks-per-node=40 and --gpus=4."""

from pathlib import Path

import radical.saga


def main() -> None:
    description = radical.saga.job.Description()
    description.executable = "/bin/sh"
    description.arguments = ["report.sh", "$0"]
    description.working_directory = str(Path.cwd())
    description.output = "saga.out"
    description.queue = "all"
    description.total_cpu_count = 40
    description.total_gpu_count = 4
    description.wall_time_limit = 10
    Path("report.sh").write_text('echo "got $SLURM_NTASKS $SLURM_CPUS_ON_NODE $SLURM_GPUS_ON_NODE"; cat "$1"')

    # This scheme starts a local shell. The name is only a label, by which the adaptor decides to write -N and -n.
    service = radical.saga.job.Service("slurm://expanse")
    job = service.create_job(description)
    job.run()
    job.wait()
    assert (job.state, int(job.exit_code)) == (radical.saga.job.DONE, 0), (job.state, job.exit_code)
    service.close()

    lines = Path("saga.out").read_text().splitlines()
    directives = [f"#SBATCH {flag}" for flag in ["-N 1", "-n 40", "--ntasks-per-node=40", "--gpus=4"]]
    assert {"got 40 40 4", *directives} <= set(lines), lines


if __name__ == "__main__":
    main()
