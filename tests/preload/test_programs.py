"""Whole programs under `vram run`: one that was never linked with libvram, and one that was."""

from preloading import HERE, MIB, PRELOAD, MOCK, PreloadTest
from programs import SOURCE, TOOL, line_of, main, unsanitized

LEAK, SCRATCH, FIELD = 3 * MIB, 8 * MIB, 20 * MIB
LEAK_SITE = line_of(SOURCE / "tests/preload/mesh.c", "the leak")
FIELD_SITE = line_of(SOURCE / "tests/preload/stepper.c", "the field")


@unsanitized
class Unmodified(PreloadTest):
    PROGRAM = HERE / "stepper"

    def test_a_librarys_leak_is_named_with_its_growth_for_each_step(self):
        output = self.run_preloaded(self.PROGRAM, 10)
        self.assertRegex(output, rf"\+3(\.00)? MiB per step over 9 steps.*, from \S*{LEAK_SITE} in libmesh\.so \[Time step\]")
        [gpu] = self.report("--by", "module")["devices"]
        self.assertEqual(gpu["peak_live_bytes"], FIELD + SCRATCH + 11 * LEAK)
        self.assertEqual(gpu["growth"]["bytes_per_step"], LEAK)
        [grower] = gpu["growth"]["owners"]
        self.assertTrue(grower["module"].endswith("libmesh.so"), grower)
        self.assertEqual(self.logs(), ["run.log"])

    def test_what_dies_with_the_context_at_exit_is_still_a_leak(self):
        self.run_preloaded(self.PROGRAM, 2)
        self.assertEqual(self.first_device()["at_end"]["live_bytes"], 3 * LEAK)
        self.assertIn(LEAK_SITE, self.call(TOOL, "check", "run.log", "--no-leaks", status=1))

    def test_ranges_are_tags(self):
        self.run_preloaded(self.PROGRAM, 1)
        tags = [row["tag"] for row in self.events("allocate")]
        self.assertEqual(tags, ["main", "main", "set up", "Time step", "Time step"])

    def test_the_limit_covers_the_library_and_the_program_together(self):
        for flags in (["--limit", "64M"], ["--fraction", 64 / 16384]):
            output = self.run_preloaded(self.PROGRAM, 100, flags=flags, status=3)
            self.assertRegex(output, r"vram: gpu:0 is out of memory .* from mesh_refine at \S*libmesh\.so.* Cause: limit")
            gpu = self.first_device()
            self.assertEqual(gpu["failure_count"], 1)
            # The limit counts whole pages of 2 MiB, and so is reached with less live.
            self.assertTrue(60 * MIB - SCRATCH < gpu["peak_reserved_bytes"] <= 64 * MIB, gpu["peak_reserved_bytes"])

    def test_a_killed_program_loses_nothing(self):
        self.run_preloaded(self.PROGRAM, 200, "kill", status=137)
        self.assertEqual(self.first_device()["at_end"]["live_bytes"], FIELD + 201 * LEAK)

    def test_a_rotated_log_knows_what_is_live(self):
        self.run_preloaded(self.PROGRAM, 300, flags=["--trace-max", "128K"])
        self.assertEqual(self.logs(), ["run.log", "run.log.1"])
        self.assertEqual(self.first_device()["at_end"]["live_bytes"], 301 * LEAK)

    def test_exec_keeps_both_runs(self):
        self.run_preloaded(self.PROGRAM, 2, "exec")
        self.assertEqual(len(self.events("allocate")), 7 + 5)


class LinkedShared(Unmodified):
    """The field comes from the pool, and all the figures are the same."""

    PROGRAM = HERE / "stepper_shared"

    def test_the_log_goes_on_after_a_shutdown(self):
        self.run_preloaded(self.PROGRAM, 2, "shutdown")
        self.assertEqual(self.logs(), ["run.log"])
        [gpu] = self.report()["devices"]
        self.assertEqual((gpu["peak_live_bytes"], gpu["at_end"]["live_bytes"]), (FIELD + SCRATCH + 3 * LEAK, 4 * LEAK))
        self.call(TOOL, "check", "run.log", "--max-peak", "1G")

    def test_a_log_on_stderr_is_one_run_too(self):
        log = self.call(self.PROGRAM, 2, "shutdown", LD_PRELOAD=PRELOAD, VRAM_TRACE=1, LD_LIBRARY_PATH=MOCK)
        (self.directory / "run.log").write_text(log)
        [gpu] = self.report()["devices"]
        self.assertEqual(gpu["at_end"]["live_bytes"], 4 * LEAK)

    def test_a_fork_beside_starts_and_shutdowns_does_not_deadlock(self):
        self.run_preloaded(self.PROGRAM, 0, "fork")
        self.trace(self.PROGRAM, 0, "fork", NVTX_INJECTION64_PATH=PRELOAD, LD_LIBRARY_PATH=MOCK)

    def test_nvtx_needs_no_preload(self):
        self.call(TOOL, "run", "--trace-file", "run.log", "--", self.PROGRAM, 5, LD_LIBRARY_PATH=MOCK)
        [field] = self.events("allocate")
        self.assertEqual(field["tag"], "set up")
        self.assertTrue(field["site"].endswith(FIELD_SITE), field)
        self.assertEqual(self.first_device()["growth"]["steps"], 4)


class LinkedStatic(LinkedShared):
    PROGRAM = HERE / "stepper_static"


@unsanitized
class Ranges(PreloadTest):
    def test_every_form(self):
        plain = self.call(HERE / "ranges", LD_LIBRARY_PATH=MOCK)
        self.assertIn(plain.strip(), self.run_preloaded(HERE / "ranges"))
        wide = "\u00e9tape \u20ac\U0001f600;"
        self.assertEqual([row["tag"] for row in self.events("allocate")],
                         [wide, "conv2d, seq", "", "conv2d, seq", "", "outermost", "outermost"])
        self.assertEqual([row["tag"] for row in self.events("mark")],
                         [f"{wide} 1/10", "conv2d, seq = 17", "started", "moment", "outermost", "assemble"])
        log = (self.directory / "run.log").read_text()
        self.assertEqual([line for line in log.splitlines() if "Domain" in line],
                         [line for line in log.splitlines() if line.startswith("libvram mark") and "conv2d" in line])
        self.assertIn("; Domain = library", log)

    def test_kokkos_labels_are_tags_and_regions_are_marks(self):
        self.run_preloaded(HERE / "kokkos_program")
        self.assertEqual([row["tag"] for row in self.events("allocate")], ["density", "KokkosBlas::dot"] * 3)
        self.assertEqual([row["tag"] for row in self.events("mark")], ["timestep", "KokkosBlas::dot"] * 3)
        self.assertEqual((self.directory / "run.log").read_text().count("; Domain = Kokkos"), 3)

    def test_a_profiler_keeps_the_nvtx_injection(self):
        self.run_preloaded(HERE / "stepper", 2, NVTX_INJECTION64_PATH="/no/profiler.so")
        self.assertEqual((len(self.events("allocate")), self.events("mark")), (7, []))


main()
