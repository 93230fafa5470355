#!/bin/bash
#SBATCH --nodes 2
#SBATCH --time 10
# An all-reduce over every task. Berth sets MASTER_ADDR and MASTER_PORT, so PyTorch needs only the ranks.
berth run python -c '
import os

import torch
import torch.distributed as dist

rank, tasks = int(os.environ["BERTH_RANK"]), int(os.environ["BERTH_TASKS"])
dist.init_process_group("gloo", rank=rank, world_size=tasks)
total = torch.tensor([rank + 1])
dist.all_reduce(total)
print("rank", rank, "on", os.environ["BERTH_NODE"], "has", total.item())
dist.destroy_process_group()
'
