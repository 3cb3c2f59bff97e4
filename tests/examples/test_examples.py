"""The examples give the right answers, and the solver's log tells its story."""

import math
import re

from programs import BUILD, SOURCE, TOOL, ProgramTest, line_of, main


class Simulated(ProgramTest):
    examples = BUILD / "examples"

    def get_gpu_settings(self, sizes):
        return {"VRAM_SIMULATE": sizes}

    def test_the_solver_is_right_and_passes_the_checks(self):
        output = self.trace(self.examples / "solver", **self.get_gpu_settings("8G"))
        self.assertIn("12 of 12 fits are correct on gpu:0", output)
        self.call(TOOL, "check", "run.log", "--no-leaks", "--max-growth", "0", "--warmup", "2")
        report = self.call(TOOL, "report", "run.log")
        for tag in ("samples", "window", "solver"):
            self.assertIn(tag, report)

    def test_the_leaking_solver_fails_them_and_the_report_names_the_line(self):
        self.trace(self.examples / "solver", "--leak", **self.get_gpu_settings("8G"))
        self.call(TOOL, "check", "run.log", "--no-leaks", status=1)
        growth = self.call(TOOL, "check", "run.log", "--max-growth", "0", "--warmup", "2", status=1)
        self.assertIn(line_of(SOURCE / "examples/solver.c", "vram_malloc_matrix(&residual"), growth)
        self.assertEqual(self.first_device()["live_at_end_bytes"], 105000 * 4 * 4)

    def test_with_no_gpu_an_example_says_how_to_simulate_one(self):
        self.assertIn("VRAM_SIMULATE", self.call(self.examples / "solver", status=1, CUDA_VISIBLE_DEVICES=""))

    def test_list_devices(self):
        output = self.call(self.examples / "list_devices", **self.get_gpu_settings("4x12189M"), CUDA_VISIBLE_DEVICES="1,2")
        self.assertRegex(output, r"CUDA device 0: .*12189 MiB.*physical GPU 1, GPU-.*\nCUDA device 1: .*physical GPU 2, GPU-")
        self.assertEqual(re.findall(r"^[cg]pu:\d", output, re.M), ["gpu:0", "gpu:1", "cpu:0"])

    def test_list_devices_with_no_gpu(self):
        output = self.call(self.examples / "list_devices", CUDA_VISIBLE_DEVICES="")
        self.assertIn("cpu:0: host memory", output)
        self.assertNotIn("gpu:0", output)

    def test_growth(self):
        output = self.call(self.examples / "growth", **self.get_gpu_settings("8G"))
        reserved = [int(mib) for mib in re.findall(r"(\d+) MiB reserved", output)]
        self.assertEqual(reserved, [0, 64, 192, 448, 0, 0] + [0] + [4096] * 5)

    def test_partitions(self):
        output = self.call(self.examples / "partitions", **self.get_gpu_settings("8G"))
        self.assertIn("product = [[22, 28], [49, 64]], 2 x 2 on gpu:0", output)
        self.assertIn("product = [[22, 28], [49, 64]], 2 x 2 on gpu:1", output)
        self.assertIn("sum = [[44, 56], [98, 128]], 2 x 2 on gpu:0", output)
        self.assertRegex(output, line_of(SOURCE / "examples/partitions.c", "vram_copy_to") + ".*gpu:0")

    def test_move_data(self):
        output = self.call(self.examples / "move_data", **self.get_gpu_settings("8G"))
        for line in (
            "x = [[1], [2], [3]], 3 x 1 on cpu:0",
            "y = [[1], [2], [3]], 3 x 1 on gpu:0",
            "z = [[1], [2], [3]], 3 x 1 on gpu:0",
            "vram_ensure_on(z) gives the same block",
            "vram_copy_to(z) gives a new block",
            "weight = [[0.5]], 1 x 1 on gpu:0",
            "dense(y) = [[0.5], [1], [1.5]], 3 x 1 on gpu:0",
        ):
            self.assertIn(line, output)
        values = re.findall(r"\* y = \[(.*)\]", output)[0].split(",")
        self.assertEqual(len(values), 3)
        for value, expected in zip(values, (20.085537, 109.1963, 445.2395)):
            self.assertTrue(math.isclose(float(value), expected, rel_tol=1e-6), output)

    def test_virtual(self):
        output = self.call(self.examples / "virtual", **self.get_gpu_settings("8G"))
        self.assertRegex(output, r"VRAM_VIRTUAL=off: .*fragmentation.*\nVRAM_VIRTUAL=on: allocated")

    def test_pinned_and_managed(self):
        output = self.trace(self.examples / "pinned_and_managed", **self.get_gpu_settings("8G"))
        self.assertIn("wrote 999 on pinned:0, read 999 on managed:0", output)
        self.call(TOOL, "check", "run.log", "--no-leaks")
        self.assertRegex(self.call(TOOL, "report", "run.log"), r"(?s)pinned:0.*managed:0|managed:0.*pinned:0")


class OnTheMock(Simulated):
    """The same objects on the mock runtime, where the host cannot touch a block and cuBLAS does the arithmetic."""

    examples = BUILD / "tests/examples"

    def get_gpu_settings(self, sizes):
        return {"MOCK_GPUS": sizes}

    def test_graph(self):
        self.assertIn("the replay gave 3", self.trace(self.examples / "graph"))
        self.call(TOOL, "check", "run.log", "--no-leaks")
        self.assertRegex(self.call(TOOL, "report", "run.log"), "Graphs +1 MiB at most")


if __name__ == "__main__":
    main()
