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

# The session's branch and unfinished work come to the runner, and the runner's edits go back with its turns.
# Only an encrypted repository carries files.
if [ -n "${SESSION_SYNC_KEY:-}" ] && [ -e "$(git rev-parse --git-dir 2>/dev/null)" ]; then
  session-sync workspace carry . --yes --no-sync --quiet
fi
# Exit code 3 says that work was left on another computer, which the output names. The job goes on without that work.
session-sync continue --yes -- "$SESSION_ID" || [ $? = 3 ]

# Turns that closed before a failure are still worth sending.
status=0
"$@" || status=$?
session-sync sync --only "$SESSION_ID" --require "$SESSION_ID"
exit "$status"
