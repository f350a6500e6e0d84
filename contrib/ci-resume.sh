#!/bin/sh
# Continues a synced session in CI, and fails unless it arrived and its new turns were pushed.
#
#   contrib/ci-resume.sh SESSION WORKSPACE COMMAND...
#
# Run it in the project's checkout. COMMAND resumes the session whose full id is in SESSION_ID, as resume.py does.
# The runner provides SESSION_SYNC_REMOTE, DSH_HOME and, as needed, SESSION_SYNC_TOKEN and SESSION_SYNC_KEY.
set -eu
session=$1 workspace=$2
shift 2
export SESSION_SYNC_HOST="${SESSION_SYNC_HOST:-ci}"

session-sync workspace add . --name "$workspace" --quiet
session-sync sync --pull-only --only "$session" --require "$session"
SESSION_ID=$(session-sync status --json -- "$session" | python3 -c 'import json, sys; print(json.load(sys.stdin)["sessions"][0]["id"])')
export SESSION_ID

# Turns that closed before a failure are still worth sending.
status=0
"$@" || status=$?
session-sync sync --only "$SESSION_ID" --require "$SESSION_ID"
exit "$status"
