#!/bin/bash
#SBATCH --gpus 1
#SBATCH --time 10
# Runs a command in a container, which keeps the job's GPUs, CPUs and memory: berth submit container.sh IMAGE COMMAND...
# Add --nv where the image needs the host's NVIDIA libraries.
exec apptainer exec "$@"
