#!/usr/bin/env bash
# Usage: azure.sh DIR
# Azurite, Microsoft's emulator of Blob Storage, on http://127.0.0.1:10100/lakedeck. The account is lakedeck, and its
# key is lakedeck-secret in base64. It starts with no containers. Needs npm.
set -euo pipefail
dir=$(realpath -m "${1:?usage: azure.sh DIR}")
home=$(realpath -m "${ENGINES_CACHE:-$HOME/.cache/lakedeck-engines}")/azurite-3.35.0

[[ -x $home/node_modules/.bin/azurite-blob ]] || npm install --silent --prefix "$home" azurite@3.35.0

mkdir -p "$dir"
AZURITE_ACCOUNTS=lakedeck:$(printf lakedeck-secret | base64) exec "$home/node_modules/.bin/azurite-blob" \
  --blobHost 127.0.0.1 --blobPort 10100 --location "$dir" --disableTelemetry --skipApiVersionCheck --silent
