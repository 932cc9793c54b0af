#!/usr/bin/env bash
# Usage: gcs.sh DIR
# fake-gcs-server on http://127.0.0.1:4443, serving each folder in DIR/buckets as a bucket. It takes no upload through
# the XML API, which lakedeck uses. Needs Go.
set -euo pipefail
dir=$(realpath -m "${1:?usage: gcs.sh DIR}")
home=$(realpath -m "${ENGINES_CACHE:-$HOME/.cache/lakedeck-engines}")/fake-gcs-server-1.56.1

[[ -x $home/fake-gcs-server ]] || GOBIN=$home go install github.com/fsouza/fake-gcs-server@v1.56.1

exec "$home/fake-gcs-server" -backend memory -data "$dir/buckets" -scheme http \
  -host 127.0.0.1 -port 4443 -public-host 127.0.0.1:4443
