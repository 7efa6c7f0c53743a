#!/bin/sh
# with-tls.sh FOLDER COMMAND...: run a command so that Dask speaks TLS only, with these keys.
set -eu
keys=$(cd -- "${1:?give the folder from certificates.sh}" && pwd)
shift
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__DEFAULT_SCHEME=tls
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$keys/ca.pem"
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$keys/member.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$keys/member.key"
done
exec "$@"
