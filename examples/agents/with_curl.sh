#!/bin/sh
# Asks before it deletes a file, with only curl and jq. Set HOLDSHORT_URL and HOLDSHORT_TOKEN.
#
#     sh with_curl.sh FILE
set -eu

# Each of these requests is safe to send twice, so curl may ride out a restart of the server.
api() {
    route=$1 && shift
    curl --silent --show-error --fail --retry 8 --retry-all-errors "${HOLDSHORT_URL:-http://127.0.0.1:8000}/api/v1$route" \
        --header "Authorization: Bearer $HOLDSHORT_TOKEN" --header "Content-Type: application/json" "$@"
}
field() { printf '%s' "$gate" | jq -r "$1"; }

id=delete-$(od -An -N8 -tx1 /dev/urandom | tr -d ' ')
gate=$(api /gates --data "$(jq -n --arg id "$id" --arg file "$1" '{$id, action: "delete_file", arguments: {$file}}')")
while [ "$(field .clearance)" = wait ]; do gate=$(api "/gates/$id?wait=50"); done

if [ "$(field .clearance)" != go ]; then
    echo "Not deleted: $(field .reason)" >&2
    exit 1
fi
file=$(field .arguments.file) # as approved: an operator may have changed it
if error=$(rm -- "$file" 2>&1); then
    api "/gates/$id/result" --data '{"value": "deleted"}' >/dev/null
    echo "Deleted $file."
else
    api "/gates/$id/result" --data "$(jq -n --arg error "$error" '{$error}')" >/dev/null
    echo "$error" >&2
    exit 1
fi
