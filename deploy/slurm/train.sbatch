#!/usr/bin/env bash
# Runs the daemon and a trainer on the job's first node, and a worker in each of its tasks.
#
#   sbatch deploy/slurm/train.sbatch examples/forebay.toml python train.py
#
# Submit it from a folder that every node sees, with forebay on PATH. Change the srun line to run
# your own env. The trainer gets FOREBAY_TOKEN, and connects with
#
#   forebay.connect(os.environ["SERVER"], tls_ca=os.environ["TLS_CA"])
#
#SBATCH --job-name=forebay
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --time=4:00:00
# Two minutes before the time limit: one for the trainer to end, and one for the last checkpoint.
#SBATCH --signal=B:TERM@120
set -euo pipefail
: "${2:?usage: sbatch train.sbatch CONFIG TRAINER [ARGUMENT...]}"

# A requeued job has the same id, so it resumes. Other users can reach the port, so it has secrets.
folder=$PWD/forebay-$SLURM_JOB_ID
(
  umask 077
  mkdir -p "$folder"
  cd "$folder"
  openssl rand -hex 32 >full.token
  openssl rand -hex 32 >worker.token
  openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 365 -subj /CN=forebay \
    -addext "subjectAltName=DNS:$SLURMD_NODENAME" -out daemon.crt -keyout daemon.key
)

# Free ports, since other jobs may share the node.
coproc SERVE {
  exec forebay serve --config "$1" --listen 0.0.0.0:0 --metrics 127.0.0.1:0 \
    --state-dir "$folder/state" --tls-cert "$folder/daemon.crt" --tls-key "$folder/daemon.key" \
    --token-file "$folder/full.token" --worker-token-file "$folder/worker.token"
}
daemon=$SERVE_PID trainer=

# Slurm kills whatever is left when this script ends, so it waits for both to save.
finish() {
  trap '' TERM USR1
  if [[ $trainer ]] && kill "$trainer" 2>/dev/null; then wait "$trainer" || true; fi
  kill "$daemon"
  wait "$daemon"
}
trap finish EXIT
trap 'exit 143' TERM
trap 'echo "forebay: the workers have failed" >&2; exit 1' USR1
read -r listening <&"${SERVE[0]}"
export SERVER=$SLURMD_NODENAME:${listening##*:} TLS_CA=$folder/daemon.crt
echo "forebay: the daemon is at $SERVER, and its files are in $folder"

srun forebay work --server "$SERVER" --tls-ca "$TLS_CA" --token-file "$folder/worker.token" \
  --collector train --env CartPole-v1 --num-envs 8 --policy mlp || kill -USR1 $$ &

# In the background, since bash handles no signal while it waits for a command.
# timeout passes SIGTERM on, and kills a trainer that takes over a minute to end.
FOREBAY_TOKEN=$(<"$folder/full.token") timeout --foreground --kill-after=60 0 "${@:2}" &
trainer=$!
wait "$trainer"
