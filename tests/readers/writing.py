"""Makes the real library write logs, through write-log."""

import os
import subprocess

from reading import ReaderTest

WRITE_LOG = os.environ["WRITE_LOG"]


class LibraryTest(ReaderTest):
    def environment(self, settings):
        settings = {"SIMULATE": "1G", "TRACE": "2", "TRACE_FILE": str(self.directory / "run.log"), **settings}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("VRAM_")}
        return environment | {f"VRAM_{name}": value for name, value in settings.items()}

    def write_log(self, *actions, stdin=b"", program=WRITE_LOG, **settings):
        """The log's path, or its text if it went to stderr."""
        environment = self.environment(settings)
        done = subprocess.run([program, *actions], input=stdin, env=environment, capture_output=True, check=False)
        self.assertEqual(done.returncode, -9 if "kill" in actions else 0, done.stderr)
        return self.directory / environment["VRAM_TRACE_FILE"] if environment["VRAM_TRACE_FILE"] else done.stderr

    def start_job(self, *actions, stderr=None, **settings):
        """It has performed the actions, and continues with `perform` until its input is closed."""
        job = subprocess.Popen([WRITE_LOG, "ask"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr,
                               env=self.environment(settings), text=True, bufsize=1)
        assert job.stdin and job.stdout
        self.addCleanup(job.stdout.close)
        self.addCleanup(job.wait)
        self.addCleanup(job.stdin.close)
        perform(job, *actions)
        return job


def perform(job, *actions):
    for action in actions:
        job.stdin.write(action + "\n")
        job.stdout.readline()


def finish(job):
    job.stdin.close()
    job.wait()
