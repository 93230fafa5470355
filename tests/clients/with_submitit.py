"""An array of GPU jobs, a job on two nodes, a cancel, and a checkpoint at the time limit."""

import os
import time
from typing import Any

import submitit


def executor(**parameters: object) -> Any:  # noqa: ANN401
    made = submitit.AutoExecutor(folder="logs")
    assert made.cluster == "slurm"
    made.update_parameters(**{"timeout_min": 10, **parameters})
    return made


def square(number: int) -> tuple[int, str]:
    return number * number, os.environ["CUDA_VISIBLE_DEVICES"]


def place() -> tuple[int, int, int, list[str]]:
    environment = submitit.JobEnvironment()
    return environment.node, environment.local_rank, environment.global_rank, environment.hostnames


class Training:
    def __init__(self) -> None:
        self.checkpoints = 0

    def __call__(self) -> tuple[int, str]:
        while self.checkpoints == 0:
            time.sleep(0.1)
        return self.checkpoints, os.environ["SLURM_RESTART_COUNT"]

    def checkpoint(self) -> object:
        self.checkpoints += 1
        return submitit.helpers.DelayedSubmission(self)


def main() -> None:
    tasks = executor(gpus_per_node=1, slurm_array_parallelism=3).map_array(square, range(5))
    squares, gpus = zip(*(task.result() for task in tasks), strict=True)
    assert squares == (0, 1, 4, 9, 16) and all(gpu and "," not in gpu for gpu in gpus), (squares, gpus)

    places = executor(nodes=2, tasks_per_node=2).submit(place).results()
    assert places == [(rank // 2, rank % 2, rank, ["n1", "n2"]) for rank in range(4)], places

    training = executor(timeout_min=1, slurm_signal_delay_s=30).submit(Training())

    sleeper = executor().submit(time.sleep, 600)
    while sleeper.get_info(mode="force").get("State") != "RUNNING":
        time.sleep(0.2)
    sleeper.cancel()
    while not sleeper.done(force_check=True):
        time.sleep(0.2)
    assert sleeper.state.startswith("CANCELLED"), sleeper.state

    assert training.result() == (1, "1")
    assert "timed-out" in training.stdout(), training.stdout()


if __name__ == "__main__":
    main()
