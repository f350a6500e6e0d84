# A GitHub Actions workflow that goes on with a synced session. Copy it to .github/workflows/, and
# ci-resume.sh and resume.py to ci/. It needs the variables and secrets that it names.
name: Continue a session
on:
  workflow_dispatch:
    inputs:
      session:
        description: An id, or a piece of a title
        required: true
      prompt:
        description: What to do next
        required: true
concurrency: session-${{ inputs.session }}
jobs:
  continue:
    runs-on: ubuntu-latest
    env:
      SESSION_SYNC_REMOTE: ${{ vars.SESSION_SYNC_REMOTE }}
      SESSION_SYNC_TOKEN: ${{ secrets.SESSION_SYNC_TOKEN }}
      SESSION_SYNC_KEY: ${{ secrets.SESSION_SYNC_KEY }}
      DEEPSEEK_API_KEY: ${{ secrets.DEEPSEEK_API_KEY }}
      # Inputs reach the shell as variables, so they stay text.
      SESSION: ${{ inputs.session }}
      PROMPT: ${{ inputs.prompt }}
      WORKSPACE: ${{ github.event.repository.name }}
      SOURCE: ${{ vars.SESSION_SYNC_SOURCE }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install "session-sync[share] @ $SOURCE"
      - name: Continue
        run: DSH_HOME="$RUNNER_TEMP/dsh" sh ci/ci-resume.sh "$SESSION" "$WORKSPACE" python3 ci/resume.py
