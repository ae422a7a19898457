#!/bin/sh
# Run a command beside a one-machine Slurm that listens on loopback only, and stop that Slurm afterwards.
# It needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
set -eu
for program in munged slurmctld slurmd sbatch; do
    command -v $program > /dev/null || { echo "$program is missing: apt install slurmctld slurmd slurm-client munge" >&2; exit 1; }
done
state=$(mktemp -d)
chmod 755 "$state"
daemons=
trap 'kill $daemons 2> /dev/null; wait; rm -rf "$state"' EXIT
trap 'exit 130' INT TERM

export SLURM_CONF="$state/slurm.conf"
host=$(hostname -s)
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$state/munge.socket,cred_expire=5
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmdParameters=config_overrides
NodeName=$host NodeAddr=127.0.0.1 CPUs=2
PartitionName=test Nodes=ALL Default=YES State=UP
END

(umask 077 && head -c 128 /dev/urandom > "$state/munge.key")
munged --foreground --force --socket "$state/munge.socket" --key-file "$state/munge.key" \
    --pid-file "$state/munge.pid" --seed-file "$state/munge.seed" 2> "$state/munge.log" &
daemons=$!
sleep 1
slurmctld -D > "$state/slurmctld.log" 2>&1 &
daemons="$daemons $!"
slurmd -D > "$state/slurmd.log" 2>&1 &
daemons="$daemons $!"

tries=0
until [ "$(sinfo --noheader --format %T 2> /dev/null)" = idle ]; do
    tries=$((tries + 1))
    [ $tries -lt 30 ] || { tail "$state"/*.log >&2; exit 1; }
    sleep 1
done
"$@"
