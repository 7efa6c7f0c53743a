#!/bin/sh
# certificates.sh FOLDER: make a new folder with a private authority and one key that it signed.
# Whoever has the key can run code on the cluster. The authority's own key is thrown away.
# Needs OpenSSL 1.1.1 or later.
set -eu
umask 077
mkdir -- "${1:?give a folder to create}"
cd -- "$1"
trap 'rm -f ca.key ca.srl member.csr openssl.cnf' EXIT
# The system's own settings differ from one machine to the next, so none of them is used.
cat >openssl.cnf <<END
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[member]
basicConstraints = critical, CA:FALSE
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid
END
request() {
    openssl req -config openssl.cnf -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes "$@"
}
request -x509 -extensions authority -days 365 -subj "/CN=dprox authority" -keyout ca.key -out ca.pem
request -subj "/CN=dprox member" -keyout member.key -out member.csr
openssl x509 -req -in member.csr -CA ca.pem -CAkey ca.key -CAcreateserial -days 365 \
    -extfile openssl.cnf -extensions member -out member.pem
