#!/bin/sh
# scheduler.sh FOLDER IP: a scheduler at tls://IP:8786. Its HTTP pages, which have no
# authentication, stay on loopback.
set -eu
exec "$(dirname "$0")/with-tls.sh" "${1:?give the folder of keys}" \
    dask scheduler --protocol tls --host "${2:?give the IP of this host}" --port 8786 \
    --dashboard-address 127.0.0.1:8787
