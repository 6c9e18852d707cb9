#!/usr/bin/env bash
# Runs a study on a Ray cluster made of this job's nodes, and requeues the job at its time limit until the study is done.
# Takes the arguments of `pbtune run`. Submit it from an environment that has pbtune, and that every node can see:
#   sbatch --nodes 4 --gpus-per-node 4 --cpus-per-task 16 --time 4:00:00 slurm/study.sbatch study.yaml --set resources.gpus=1
#SBATCH --job-name=pbtune
#SBATCH --ntasks-per-node=1
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

max_requeues=${PBTUNE_MAX_REQUEUES:-20}
start_seconds=300 # for every node to join
stop_seconds=45   # for the driver to stop, well within the warning above

say() { echo "pbtune job $SLURM_JOB_ID: $*" >&2; }

# The address by which SLURM knows this node. Debian resolves a machine's own name to loopback, which is of no use to others.
node_address() {
  local name address
  name=$(scontrol --oneliner show node "$SLURMD_NODENAME" | sed -E 's/.* NodeAddr=([^ ]+).*/\1/')
  address=$(python3 -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "$name") || return
  if [[ $address == 127.* && $address != "$name" ]]; then address=$(hostname -I | cut -d ' ' -f 1); fi
  echo "$address"
}

# Runs once on each node. Ray would count the whole machine's CPUs and memory, and would take fixed ports.
run_node() {
  local head=$1 scratch=$2 gcs_port=$3 client_port=$4
  local megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_ON_NODE))}
  local options=(--block --node-ip-address "$(node_address)" --disable-usage-stats
    --num-cpus "$SLURM_CPUS_ON_NODE" --num-gpus "${SLURM_GPUS_ON_NODE:-0}"
    --min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0)
  if ((megabytes)); then
    local store=$((megabytes * 2 ** 20 * 3 / 10)) shared=$(($(df -B1 --output=avail /dev/shm | tail -n 1) * 9 / 10))
    options+=(--object-store-memory $((store < shared ? store : shared)))
  fi
  # Ray uses the head's path on every node.
  [[ -O $scratch ]] || mkdir -m 700 "$scratch" || return
  trap "rm -rf '$scratch'" EXIT
  trap : TERM
  if [[ $SLURMD_NODENAME == "$head" ]]; then
    # Without this file in its home folder, Ray's head asks three clouds' metadata services where it runs.
    echo '{}' >"$scratch/ray_bootstrap_config.yaml"
    PYTHONUSERBASE=$(python3 -m site --user-base) PBTUNE_REAL_HOME=$HOME HOME=$scratch \
      ray start --head --port "$gcs_port" --ray-client-server-port "$client_port" --include-dashboard false \
      --temp-dir "$scratch" "${options[@]}"
  else
    until (: <>"/dev/tcp/${RAY_ADDRESS%:*}/$gcs_port") 2>/dev/null; do sleep 1 || return; done
    ray start --address "$RAY_ADDRESS" "${options[@]}"
  fi
}

wait_for_nodes='
import os, sys, time
import ray

scratch, wanted, deadline = sys.argv[1], int(sys.argv[2]), time.monotonic() + int(sys.argv[3])

def wait_for(count, wanted, what):
    while (found := count()) < wanted:
        if not os.path.isdir(scratch) or time.monotonic() > deadline:
            sys.exit(f"Ray did not start: {found} of {wanted} {what}. Its messages are above.")
        time.sleep(0.5)

wait_for(lambda: int(os.path.exists(f"{scratch}/ray_current_cluster")), 1, "heads")
ray.init(logging_level="ERROR", log_to_driver=False)
wait_for(lambda: sum(node["Alive"] for node in ray.nodes()), wanted, "nodes")
cpus, gpus = (sum(node["Resources"].get(kind, 0) for node in ray.nodes()) for kind in ("CPU", "GPU"))
print(f"Ray is up. Nodes: {wanted}, CPUs: {cpus:g}, GPUs: {gpus:g}.")
'

# Ends a child politely, and by force after some seconds. Returns its status.
stop() {
  local child=$1 deadline=$((SECONDS + $2))
  kill -TERM "$child" 2>/dev/null
  while kill -0 "$child" 2>/dev/null && ((SECONDS < deadline)); do sleep 0.2; done
  kill -KILL "$child" 2>/dev/null
  wait "$child"
}

# Runs a command until it ends or a signal comes. Bash handles no signal while a command is in the foreground.
until_signalled() {
  [[ -z $signalled ]] || return 130
  "$@" &
  local child=$!
  while kill -0 $child 2>/dev/null && [[ -z $signalled ]]; do sleep 0.5; done
  stop $child $stop_seconds
}

if (($# == 0)); then
  say "give a study file, and any other arguments of pbtune run"
  exit 2
fi
for program in pbtune ray python3; do
  command -v $program >/dev/null || { say "$program is not on PATH; activate the environment before sbatch"; exit 2; }
done

signalled=
trap 'signalled=${signalled:-time-limit}' USR1
trap 'signalled=ended' TERM # scancel, or preemption, after which SLURM itself requeues

head_address=$(node_address) || exit 1
read -r gcs_port client_port AUTOSCALER_METRIC_PORT DASHBOARD_METRIC_PORT < <(
  python3 -c 'import socket; print(*(each.getsockname()[1] for each in [socket.create_server(("", 0)) for _ in range(4)]))'
)
# Not under TMPDIR, which may be too long for Ray's sockets, or shared between nodes.
scratch=$(mktemp -d /tmp/pbtune.XXXXXXXX) || exit 1
trap 'rm -rf "$scratch"' EXIT
# The token travels in the environment, since every user can read a command line.
RAY_AUTH_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_ADDRESS=$head_address:$gcs_port AUTOSCALER_METRIC_PORT DASHBOARD_METRIC_PORT
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
# Ray would wait half a minute for its workers, which have nothing to save, and be killed before it cleans up.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0

# One step for all nodes, so that each gets whatever the job has there. A node's Ray may die and the rest go on.
srun --nodes "$SLURM_JOB_NUM_NODES" --ntasks "$SLURM_JOB_NUM_NODES" --ntasks-per-node 1 --whole --cpu-bind none \
  --kill-on-bad-exit=0 --wait 0 --export ALL \
  bash -c "$(declare -f node_address run_node); run_node \"\$@\" >/dev/null" ray \
  "$SLURMD_NODENAME" "$scratch" "$gcs_port" "$client_port" &
nodes=$!

until_signalled python3 -c "$wait_for_nodes" "$scratch" "$SLURM_JOB_NUM_NODES" $start_seconds &&
  until_signalled pbtune run "$@" --resume --address "$RAY_ADDRESS"
status=$?

# A signal to srun would kill the step outright, and leave Ray's folder on every node.
for step in $(squeue --noheader --steps --jobs "$SLURM_JOB_ID" --format %i | grep -E '\.[0-9]+$'); do
  scancel --signal TERM "$step"
done
for _ in {1..75}; do kill -0 $nodes 2>/dev/null && sleep 0.2; done
stop $nodes 5
rm -rf "$scratch" # now, since a requeue ends this script at once

# `scontrol requeue` would revive even a job that was cancelled a moment ago.
if ((status != 0)) && [[ $signalled == time-limit && $(squeue --noheader --jobs "$SLURM_JOB_ID" --format %T) == RUNNING ]]; then
  if ((${SLURM_RESTART_COUNT:-0} < max_requeues)); then
    say "the time limit is near; requeueing"
    scontrol requeue "$SLURM_JOB_ID"
  else
    say "the study is not done after $max_requeues requeues; submit the job again to go on"
  fi
fi
exit $status
