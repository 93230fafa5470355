"""Scale up, compute, scale down."""

import os
import subprocess
import time

from dask_jobqueue import SLURMCluster
from distributed import Client


def queue() -> list[str]:
    return subprocess.check_output(["squeue", "--noheader", "--format=%i"], text=True).split()


def main() -> None:
    cluster = SLURMCluster(
        cores=2,
        processes=1,
        memory="1GB",
        walltime="00:10:00",
        log_directory="logs",
        scheduler_options={"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"],
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        jobs = client.run(os.getenv, "SLURM_JOB_ID")
        assert sorted(jobs.values()) == queue() == ["1", "2"], jobs
        assert client.submit(sum, client.map(abs, range(-50, 0))).result() == 1275
        cluster.scale(jobs=0)
        while queue():
            time.sleep(0.2)


if __name__ == "__main__":
    main()
