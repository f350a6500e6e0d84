"""This module installs the timer as one of the user's own tasks in Windows's Task Scheduler."""

import getpass
import json
import os
import re
import shlex
import subprocess
from pathlib import Path
from xml.sax.saxutils import escape, unescape

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.messages import Text, tr
from session_sync.local.folders import Folders
from session_sync.local.launch import Launch, refuse_console_program
from session_sync.schedule.job import Job, parse_launch
from session_sync.schedule.scheduler import Scheduler, check_succeeded, run_tool
from session_sync.system.files import write_file
from session_sync.system.native import disk
from session_sync.system.processes import find_program

# InteractiveToken needs no password, and runs in the desktop's logon session, where the harness's locks are.
# The triggers name the user, or only an administrator could register them.
_TASK = """\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>Sync DeepSeek Harness sessions</Description></RegistrationInfo>
  <Triggers>
    <TimeTrigger>
      <StartBoundary>2020-01-01T00:00:00</StartBoundary>
      <Repetition><Interval>PT{minutes}M</Interval></Repetition>
    </TimeTrigger>
    <LogonTrigger><UserId>{user}</UserId><Delay>PT30S</Delay></LogonTrigger>
    <SessionStateChangeTrigger>
      <UserId>{user}</UserId><Delay>PT5S</Delay><StateChange>SessionUnlock</StateChange>
    </SessionStateChangeTrigger>
  </Triggers>
  <Principals>
    <Principal id="User">
      <UserId>{user}</UserId><LogonType>InteractiveToken</LogonType><RunLevel>LeastPrivilege</RunLevel>
    </Principal>
  </Principals>
  <Settings>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <StartWhenAvailable>true</StartWhenAvailable>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <ExecutionTimeLimit>PT3H</ExecutionTimeLimit>
  </Settings>
  <Actions Context="User">
    <Exec><Command>{command}</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"""


class TaskScheduler(Scheduler):
    """This scheduler runs the job as a task of Windows's Task Scheduler, which it controls with the tool schtasks.

    The messages of schtasks are in the user's language, so only its exit codes and XML are used.
    """

    @staticmethod
    def is_available() -> bool:
        return bool(find_program("schtasks"))

    def files(self, job: Job) -> dict[str, str]:
        """Map the paths of two files to their texts: the task's XML definition, and the job's variables as JSON."""
        program, *arguments = job.command_with(self._variables_file)
        if "%" in program + "".join(arguments):
            message = tr("Task Scheduler would take the % in one of the job's paths for a variable.")
            raise UserError(Code.BAD_PATH, message, tr("Move the program, or SESSION_SYNC_HOME."))
        # Windows names a user as DOMAIN\name.
        user = "\\".join(filter(None, [os.environ.get("USERDOMAIN"), getpass.getuser()]))
        fields = {"user": user, "command": f'"{program}"', "arguments": subprocess.list2cmdline(arguments)}
        task = _TASK.format(minutes=job.minutes, **{name: escape(value) for name, value in fields.items()})
        return {str(self._task_file): task, str(self._variables_file): json.dumps(job.environment)}

    def install(self, job: Job) -> None:
        """Write the task's files, and create the task from its XML file. `/f` replaces an existing task."""
        # Raise an error if the program would open a console window at every run.
        refuse_console_program(job.program[0], Code.TIMER_CANNOT_SYNC)
        files = self.files(job)
        write_file(self._variables_file, files[str(self._variables_file)].encode())
        # schtasks expects the XML in UTF-16, with a byte order mark.
        write_file(self._task_file, f"\ufeff{files[str(self._task_file)]}".encode("utf-16-le"))
        # `path_for_others` gives the file's real location, in case Windows has redirected our write.
        check_succeeded(self._run_schtasks("/create", "/xml", disk.path_for_others(self._task_file), "/f"))

    def remove(self) -> None:
        self._run_schtasks("/delete", "/f")
        self._task_file.unlink(missing_ok=True)

    def is_installed(self) -> bool:
        return self._task_file.exists() and self._run_schtasks("/query").returncode == 0

    def installed_launch(self) -> Launch | None:
        """Read the command back from the task's XML file. Return None if it does not run a sync.

        The result has no variables, because the command itself loads them from a file.
        """
        task = self._task_file.read_text("utf-16")
        words = " ".join(re.findall(r"<(?:Command|Arguments)>(.*?)</", task))
        return parse_launch([word.strip('"') for word in shlex.split(unescape(words), posix=False)], {})

    def why_not_running(self) -> Text | None:
        # The output may be in UTF-16. Dropping the zero bytes makes its ASCII text searchable either way.
        task_xml = self._run_schtasks("/query", "/xml").stdout.replace(b"\0", b"")
        is_disabled = re.search(rb"(?s)<Settings>.*<Enabled>false<.*</Settings>", task_xml)
        return tr("the task is disabled") if is_disabled else None

    def _run_schtasks(self, verb: str, *options: str) -> subprocess.CompletedProcess[bytes]:
        """Run schtasks on our task. The task's name includes the user's, because all users share one list of names."""
        program = find_program("schtasks") or "schtasks.exe"
        return run_tool(program, verb, "/tn", f"{self.name}-{getpass.getuser()}", *options)

    @property
    def _task_file(self) -> Path:
        """Return the file with the task's XML definition, from which schtasks creates the task."""
        return Folders().state / "task.xml"

    @property
    def _variables_file(self) -> Path:
        """Return the file that holds the job's environment variables, because a task cannot have its own."""
        return Folders().timer_variables_file
