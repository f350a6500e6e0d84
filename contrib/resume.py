#!/usr/bin/env python3
"""Runs one turn of the session in SESSION_ID, with the prompt in PROMPT. Needs deepseek-harness-sdk."""

import os
import sys

from deepseek_harness import DeepSeekHarness

with DeepSeekHarness(dsh_home=os.environ["DSH_HOME"], cwd=os.getcwd()) as harness:
    result = harness.resume_session(os.environ["SESSION_ID"]).run(os.environ["PROMPT"])
sys.exit(0 if result.finish_reason == "completed" else f"The turn ended: {result.finish_reason}")
