#!/bin/bash
#SBATCH --nodes 2
#SBATCH --time 10
# Runs an Open MPI program once on each node: berth submit mpi.sh ./program
#
# mpirun starts its daemons through `launch`, in place of ssh, so that they are steps of this job.
set -eu
launch=$(mktemp)
trap 'rm "$launch"' EXIT
cat >"$launch" <<'EOF'
#!/bin/sh
node=$1
shift
exec berth exec "$BERTH_JOB_ID" --nodelist "$node" --input none sh -c "$*"
EOF
chmod +x "$launch"

# Seeing these, it would look for srun.
unset "${!SLURM_@}"
mpirun --host "$BERTH_NODES" --bind-to none --leave-session-attached \
    --mca plm_rsh_agent "$launch" --mca plm_rsh_no_tree_spawn 1 "$@"
