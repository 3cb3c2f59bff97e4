"""vram run under a real Open MPI launcher."""

import shutil
import subprocess
import sys

import test_run
from harness import GIB, holding, main, words


class UnderMpi(test_run.RunTest):
    def launch(self, *flags):
        """Rank N holds N + 1 GiB."""
        for rank in range(4):
            self.shell_for(holding(*[GIB] * (rank + 1)), f"calls{rank}")
        launcher = "mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n 4".split()
        app = "sh", "-c", f"exec {test_run.WORKLOAD} < calls$OMPI_COMM_WORLD_RANK"
        return words(self.vram("run", "--simulate", "8G", *flags, "--", *launcher, *app).stdout)

    def test_four_ranks_give_one_report(self):
        text = self.launch()
        self.assertRegex(text, "4 processes .*rank 0 gpu:0 .* 1 GiB .*rank 3 gpu:0 peaks at 4 GiB")
        devices = self.json("report", self.logs()[0].parent)["devices"]
        self.assertEqual(
            [(device["rank"], device["peak_live_bytes"]) for device in devices],
            [(rank, (rank + 1) * GIB) for rank in range(4)],
        )

    def test_the_rank_that_failed_and_limits_beyond_the_gpu_are_named(self):
        text = self.launch("--limit", "3G")
        self.assertIn("The first to fail was rank 3", text)
        self.assertIn("their limits add up to 12 GiB: more than the GPU's 8 GiB", text)


if __name__ == "__main__":
    if not shutil.which("mpirun") or b"Open MPI" not in subprocess.check_output(["mpirun", "--version"]):
        print("skipped: Open MPI is not installed")
        sys.exit(77)
    main()
