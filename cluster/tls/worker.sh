#!/bin/sh
# worker.sh FOLDER SCHEDULER_IP IP [OPTION...]: one worker with all of this host's cores.
# Options go to `dask worker`; --local-directory should name a local disk.
set -eu
keys=${1:?give the folder of keys} scheduler=${2:?give the IP of the scheduler}
host=${3:?give the IP of this host}
shift 3
exec "$(dirname "$0")/with-tls.sh" "$keys" \
    dask worker "tls://$scheduler:8786" --protocol tls --host "$host" \
    --no-dashboard --dashboard-address 127.0.0.1:0 "$@"
