"""VRAM_JOB_LIMIT between preloaded processes on the mock driver."""

import os
import shutil
import subprocess
import sys
import unittest
import uuid
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "preload"))
from preloading import BUILD, MIB, MOCK, PRELOAD, TOOL, PreloadTest  # type: ignore[import]  # noqa: E402

MEMBER = BUILD / "tests/limits/job_member"
OUT_OF_MEMORY = "2"


class Member:
    def __init__(self, settings: dict[str, str]) -> None:
        pipe = subprocess.PIPE
        environment = {**os.environ, "LD_PRELOAD": str(PRELOAD), "LD_LIBRARY_PATH": str(MOCK), **settings}
        self.process = subprocess.Popen([MEMBER], stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=environment)
        self.context_result = self.read_line()

    def read_line(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline().strip()

    def send(self, command: str) -> str:
        assert self.process.stdin
        print(command, file=self.process.stdin, flush=True)
        return self.read_line()

    def finish(self, command: str = "") -> str:
        """Returns its stderr."""
        return self.process.communicate(command)[1]


class Job(PreloadTest):
    def setUp(self) -> None:
        super().setUp()
        self.name = f"test/{uuid.uuid4().hex}"

    def start(self, **settings: str) -> Member:
        member = Member({"VRAM_JOB": self.name, "VRAM_JOB_LIMIT": "2G", "MOCK_CONTEXT": "100M", **settings})
        self.addCleanup(lambda: member.process.returncode is None and member.finish())
        return member

    def list_tables(self) -> list[Path]:
        return list(Path("/dev/shm").glob(f"libvram-job*-{self.name.encode().hex()}"))

    def test_processes_and_their_contexts_share_the_limit(self) -> None:
        for nvml in "1", "":
            first, second = self.start(MOCK_NVML=nvml), self.start(MOCK_NVML=nvml)
            self.assertEqual(first.send("allocate 1000"), "0")
            self.assertEqual(second.send("query"), "848 2048")
            self.assertEqual(second.send("allocate 850"), OUT_OF_MEMORY)
            self.assertEqual(second.send("allocate 848"), "0")
            first.send("free")
            self.assertEqual(second.send("query"), "1000 2048")
            first.finish()
            second.finish()
            self.assertEqual(self.list_tables(), [])

    def test_a_context_that_does_not_fit_is_not_created(self) -> None:
        self.assertEqual(self.start().send("allocate 1900"), "0")
        late = self.start()
        self.assertEqual(late.context_result, OUT_OF_MEMORY)
        self.assertIn("does not fit under VRAM_JOB_LIMIT", late.finish())

    def test_a_killed_process_gives_its_share_back(self) -> None:
        first, second = self.start(), self.start()
        first.send("allocate 1800")
        first.process.kill()
        first.finish()
        self.assertEqual(second.send("allocate 1948"), "0")

    def test_other_jobs_and_other_gpus_are_separate(self) -> None:
        self.start(MOCK_GPUS="2x16G").send("allocate 1900")
        self.assertEqual(self.start(VRAM_JOB=self.name + "b").send("query"), "1948 2048")
        self.assertEqual(self.start(MOCK_GPUS="2x16G", CUDA_VISIBLE_DEVICES="1").send("query"), "1948 2048")
        self.assertEqual(self.start(MOCK_GPUS="2x16G", CUDA_VISIBLE_DEVICES="0").context_result, OUT_OF_MEMORY)

    def test_the_slurm_job_is_the_default_and_no_name_is_an_error(self) -> None:
        slurm = {"VRAM_JOB": "", "SLURM_JOB_ID": str(os.getpid())}
        self.start(**slurm).send("allocate 1000")
        self.assertEqual(self.start(**slurm).send("query"), "848 2048")
        unnamed = self.start(VRAM_JOB="")
        self.assertNotEqual(unnamed.send("allocate 2"), "0")
        self.assertIn("Set VRAM_JOB", unnamed.finish())

    def test_a_table_that_others_can_write_is_rejected(self) -> None:
        self.start()
        self.list_tables()[0].chmod(0o666)
        late = self.start()
        self.assertNotEqual(late.send("allocate 2"), "0")
        self.assertIn("only this user", late.finish())

    def test_a_failure_names_the_processes_and_their_sites(self) -> None:
        first, second = self.start(RANK="5"), self.start()
        first.send("allocate 1500")
        self.assertEqual(second.send("allocate 400"), OUT_OF_MEMORY)
        report = " ".join(second.finish("fail\n").split())
        self.assertIn("1.66 GiB of 2 GiB in 2 processes", report)
        self.assertIn(f"1.56 GiB in pid {first.process.pid} (rank 5) vram: 1.46 GiB from allocate_weights", report)
        self.assertIn("Cause: job", report)
        self.assertIn("set VRAM_JOB_LIMIT=2100M", report)

    def test_a_request_above_the_whole_job_limit_names_that_setting(self) -> None:
        member = self.start()
        member.send("allocate 3000")
        self.assertIn("set VRAM_JOB_LIMIT=3100M", member.finish("fail\n"))

    def test_the_log_has_the_jobs_total(self) -> None:
        self.start().send("allocate 1000")
        log = self.directory / "member.log"
        member = self.start(VRAM_TRACE_FILE=str(log))
        member.send("allocate 500")
        member.finish()
        self.assertIn(f"Limit = {2048 * MIB}; Used = {1700 * MIB}; Context = {100 * MIB}; Processes = 2;", log.read_text())

    @unittest.skipUnless(shutil.which("orterun") or shutil.which("prterun"), "Open MPI is not installed")
    def test_four_open_mpi_ranks_share_a_limit(self) -> None:
        mpirun = "mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n 4".split()
        run = [TOOL, "run", "--job-limit", "2G", "--"]
        for command in [*run, *mpirun], [*mpirun, *run]:
            output = self.call(*command, MEMBER, "600", LD_LIBRARY_PATH=MOCK, MOCK_CONTEXT="100M")
            self.assertEqual((output.count("result 0"), output.count("result 2")), (2, 2), output)
            for path in self.directory.glob("done*"):
                path.unlink()


if __name__ == "__main__":
    unittest.main()
