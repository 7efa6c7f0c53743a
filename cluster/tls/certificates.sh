#!/bin/sh
# certificates.sh FOLDER: make a new folder with a private authority and one key that it signed.
# Whoever has the key can run code on the cluster. The authority's own key is thrown away.
set -eu
umask 077
mkdir -- "${1:?give a folder to create}"
cd -- "$1"
new_key="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
# shellcheck disable=SC2086
openssl req -x509 $new_key -days 365 -subj "/CN=dprox authority" \
    -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.pem
# shellcheck disable=SC2086
openssl req -x509 $new_key -days 365 -subj "/CN=dprox member" -CA ca.pem -CAkey ca.key \
    -addext basicConstraints=critical,CA:FALSE -keyout member.key -out member.pem
rm ca.key
