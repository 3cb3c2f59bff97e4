"""Seeing through wrappers: in the report, against a baseline, and for known leaks."""

from harness import MIB, Program, ToolTest, holding, main
from made_logs import MadeLog

WRAPPER = "gpu_array src/util.c:15", "checked_malloc src/util.c:9"


def make_network_log(batch=8, shift=0):
    """`shift` moves every line of net.c, as an edit would."""
    log = MadeLog()
    layer = f"make_layer src/net.c:{21 + shift}", *WRAPPER
    for _ in range(2):
        log.allocate(32 * MIB, "main src/main.c:5", f"encoder src/net.c:{40 + shift}", *layer)
    log.allocate(32 * MIB, "main src/main.c:5", f"decoder src/net.c:{52 + shift}", *layer)
    for _ in range(2):
        log.allocate(batch * MIB, "main src/main.c:6", "load_batch src/data.c:77", *WRAPPER)
    return log


def get_caller_tree(callers):
    return [(caller["function"], caller["bytes"] // MIB, *get_caller_tree(caller["callers"])) for caller in callers]


class Callers(ToolTest):
    def test_wrappers_callers_are_listed_under_it(self):
        log = self.made(make_network_log())
        (owner,) = self.device(log)["at_peak"]["owners"]
        self.assert_fields(owner, site="src/util.c:9", function="checked_malloc")
        self.assertEqual(
            get_caller_tree(owner["callers"]), [("make_layer", 96, ("encoder", 64), ("decoder", 32)), ("load_batch", 16)]
        )
        self.assert_fields(owner["callers"][1], site="src/data.c:77", blocks=2)
        self.assertIn("16 MiB 14% 2 from load_batch src/data.c:77", self.text("report", log))

    def test_one_caller_that_leaks_is_named(self):
        log = make_network_log()
        log.free(*log.blocks[:-1])
        output = self.text("check", self.made(log), "--no-leaks", status=1)
        self.assertIn("all from src/util.c:9, called by load_batch src/data.c:77", output)

    def test_growth_is_traced_past_a_wrapper_around_a_wrapper(self):
        for marks, freed_at_the_end in (True, False), (False, False), (False, True):
            log = make_network_log()
            for _ in range(300):
                if marks:
                    log.mark()
                log.allocate(4096, "main src/main.c:8", "halo src/net.c:90", "make_layer src/net.c:21", *WRAPPER)
                log.free(log.allocate(64 * MIB, "main src/main.c:9", "solve src/solve.c:3", *WRAPPER))
            if freed_at_the_end:
                log.free(*log.blocks)
            self.assertRegex(
                self.text("report", self.made(log)),
                "Growth [+].*, from src/util.c:9 called by make_layer src/net.c:21 from halo src/net.c:90",
            )

    def test_failure_names_the_callers_of_its_wrapper(self):
        program = Program()
        program.new_block("wrapped", 99 << 30)
        self.assertRegex(
            self.text("report", self.trace(program, VRAM_TRACE=3)), r"Failure 99 GiB .* called by .* Cause"
        )

    def test_template_is_not_its_own_caller(self):
        log = MadeLog()
        log.allocate(2 * MIB, "mesh app.cc:20", "Buffer<float>::Buffer buffer.h:9")
        log.allocate(MIB, "solve app.cc:30", "Buffer<double>::Buffer buffer.h:9")
        (owner,) = self.device(self.made(log))["at_peak"]["owners"]
        self.assertEqual(get_caller_tree(owner["callers"]), [("mesh", 2), ("solve", 1)])

    def write_native_stack(self, *symbols):
        """One block whose frames, outermost first, have these "function; File = ...; Line = ..." symbols."""
        log = MadeLog()
        frames = [f"/opt/app+0x{number}" for number in range(1, len(symbols) + 1)]
        for frame, symbol in zip(frames, symbols):
            log.lines.insert(0, f"libvram symbol; Frame = {frame}; Function = {symbol}; Run = {log.pid:016X}")
        log.allocate(MIB, *frames)
        return self.made(log)

    def test_site_is_the_caller_of_kokkos(self):
        view = "Kokkos::View<double**, Kokkos::Cuda>::View<char [5]>(char const (&) [5], unsigned long)"
        for kokkos_frames in (
            [view, "void* Kokkos::CudaSpace::allocate(char const*, unsigned long) const"],
            ["View; File = /k/include/Kokkos_View.hpp; Line = 7", "impl_allocate; File = Kokkos_CudaSpace.cpp; Line = 9"],
        ):
            log = self.write_native_stack("Mesh<3>::Mesh(int); File = /KokkosApp/mesh.cpp; Line = 12", *kokkos_frames)
            (owner,) = self.device(log, "--by", "stack")["at_peak"]["owners"]
            self.assert_fields(owner, site="/KokkosApp/mesh.cpp:12", stack=["Mesh::Mesh /KokkosApp/mesh.cpp:12"])

    def test_cxx_names_are_shortened(self):
        for function, expected in {
            "std::vector<int, std::allocator<int> > sim::halo<std::pair<int, int>, 3>(int) const": "sim::halo",
            "(anonymous namespace)::Table::fill(char const*) const [clone .cold]": "Table::fill",
            "Solver::run(int) const::{lambda(int)#2}::operator()(int) const": "Solver::run::lambda::operator()",
            "Field& Field::operator<< <double>(double)": "Field::operator<<",
            "Field::operator->()": "Field::operator->",
            "Arena::operator new[](unsigned long)": "Arena::operator new[]",
            "decltype (auto) apply<float>(float)": "apply",
            "name[abi:cxx11](int)": "name",
            "operator_split(int)": "operator_split",
            "broken<((": "broken",
            "plain_c": "plain_c",
        }.items():
            (owner,) = self.device(self.write_native_stack(function))["at_peak"]["owners"]
            self.assert_fields(owner, site=f"{expected} /opt/app+0x1", function=function)

    def test_python_site_has_the_module_of_its_native_frame(self):
        log = MadeLog()
        log.allocate(MIB, "<module> app.py:3", "/lib/libnccl.so.2+0x10")
        log.lines[-1] = log.lines[-1].replace("Site = /lib/libnccl.so.2+0x10", "Site = app.py:3")
        (owner,) = self.device(self.made(log))["at_peak"]["owners"]
        self.assert_fields(owner, site="app.py:3", function="<module>", module="/lib/libnccl.so.2")

    def test_site_with_one_caller_has_none_listed(self):
        log = MadeLog()
        log.allocate(MIB, "main main.c:1", *WRAPPER)
        self.assertEqual(self.device(self.made(log))["at_peak"]["owners"][0]["callers"], [])

    def test_many_callers_are_folded_and_long_paths_lose_their_start(self):
        log = MadeLog()
        for line in range(1, 21):
            log.allocate(line * MIB, f"solve {'/far' * 40}/solve.c:{line}", *WRAPPER)
        text = self.text("report", self.made(log), env={"COLUMNS": 80})
        self.assertRegex(text, r"from solve \S*\.\.\.\S*/far/solve.c:20 .* 120 MiB 57% 15 \(15 more callers\)")

    def test_python_owner_shows_its_function(self):
        log = MadeLog()
        log.allocate(MIB, "train main.py:3", "forward model.py:12")
        self.assertIn("model.py:12 in forward", self.text("report", self.made(log)))

    def test_log_with_no_stacks_states_how_to_see_past_a_wrapper(self):
        program = Program()
        for size in range(1, 5):
            program.allocate(size * MIB)
        self.assertIn("VRAM_TRACE=3 shows its callers", self.text("report", self.trace(program)))
        self.assertNotIn("wrapper", self.text("report", self.trace(holding(MIB, 2 * MIB, 3 * MIB))))


class KnownLeaks(ToolTest):
    def test_by_tag_site_file_or_function(self):
        log = make_network_log()
        log.allocate(MIB, "tables src/tables.c:3", keys="; Tag = static")
        name = self.made(log)
        for pattern, left in {
            "static": 112,
            "tables.c": 112,
            "src/tables.c:3": 112,
            "load_*": 97,
            "net.c:40": 49,
            "util.c": 1,
            "til.c": 113,
        }.items():
            self.assertEqual(self.device(name, "--allow-leak", pattern)["leaked_bytes"], left * MIB, pattern)
        allowed = "--allow-leak", "static", "--allow-leak", "make_layer"
        self.assertIn("never freed 16 MiB", self.text("check", name, "--no-leaks", *allowed, status=1))
        allowed += "--allow-leak", "data.c"
        self.vram("check", name, "--no-leaks", *allowed)
        self.assertIn("Never freed nothing besides 113 MiB that is allowed", self.text("report", name, *allowed))

    def test_pattern_does_not_take_the_program_a_directory_or_the_start_of_a_thread(self):
        log = MadeLog()
        start = "/opt/solver+0x10", "/lib/libc.so.6+0x20"
        log.allocate(MIB, *start, "/opt/solver+0x30", "grab /home/init_study/util.c:9", keys="; Tag = solver")
        log.allocate(2 * MIB, *start, "/opt/solver+0x40", "/opt/libmesh.so.2+0x50", "grab /home/init_study/util.c:9")
        name = self.made(log)
        for pattern, left in {"solver": 2, "init_*": 3, "*study*": 3, "lib*": 1, "init_study/*": 0}.items():
            self.assertEqual(self.device(name, "--allow-leak", pattern)["leaked_bytes"], left * MIB, pattern)

    def test_cxx_function_goes_by_its_plain_name(self):
        log = MadeLog()
        functions = (
            "void sim::halo<std::pair<int, int>, 3>(int)",
            "(anonymous namespace)::Table::fill(char const*) const",
        )
        for number, function in enumerate(functions, 1):
            frame = f"/opt/app+0x{number}"
            log.lines.insert(0, f"libvram symbol; Frame = {frame}; Function = {function}; Run = {log.pid:016X}")
            log.allocate(number * MIB, frame, *WRAPPER)
        name = self.made(log)
        for pattern, left in {"sim::halo": 2, "halo": 2, "Table::*": 1, "fill": 1, "const": 3, "pair": 3}.items():
            self.assertEqual(self.device(name, "--allow-leak", pattern)["leaked_bytes"], left * MIB, pattern)

    def test_pass_states_how_much_was_allowed(self):
        output = self.text("check", self.made(make_network_log()), "--no-leaks", "--allow-leak", "main")
        self.assertIn("Every block was freed, besides 112 MiB that is allowed.", output)


class Baseline(ToolTest):
    def check(self, old, new, *flags, status=0):
        old, new = self.made(old, "old.log"), self.made(new, "new.log")
        return self.text("check", new, "--baseline", old, *flags, status=status)

    def test_caller_that_grew_is_named_although_lines_moved(self):
        output = self.check(make_network_log(), make_network_log(batch=11, shift=7), "--tolerance", "5%", status=1)
        self.assertIn("peaks at 118 MiB, 6 MiB (5%) over the baseline's 112 MiB", output)
        self.assertIn("src/util.c:9 (+6 MiB; +6 MiB called by load_batch src/data.c:77)", output)
        self.assertIn("+6 MiB from load_batch", self.text("diff", "old.log", "new.log"))
        (device,) = self.json("diff", "old.log", "new.log", "--by", "stack")["devices"]
        self.assertEqual([owner["stack"][2] for owner in device["owners"]], ["load_batch src/data.c:77"])

    def test_tolerance_is_a_share_or_a_size(self):
        for tolerance, status in ("5.4%", 0), ("5.3%", 1), ("6M", 0), (f"{6 * MIB - 1}B", 1), ("0", 1), ("200%", 0):
            self.check(make_network_log(), make_network_log(batch=11), "--tolerance", tolerance, status=status)
        self.check(make_network_log(), make_network_log())
        self.check(make_network_log(batch=11), make_network_log())
        for tolerance in "5", "-5%", "nan%", "%":
            self.assertIn("5%", self.get_error("check", "new.log", "--baseline", "old.log", f"--tolerance={tolerance}"))
        self.assertIn("--baseline", self.get_error("check", "new.log", "--tolerance", "5%"))
        self.assertIn("absent.log cannot serve", self.get_error("check", "new.log", "--baseline", "absent.log"))

    def test_new_leak_fails_under_the_same_peak_unless_it_is_allowed(self):
        old, new = make_network_log(), make_network_log()
        old.free(*old.blocks)
        new.free(*new.blocks[:-1])
        self.assertIn("ends with 8 MiB", self.check(old, new, "--tolerance", "50%", status=1))
        self.check(old, new, "--allow-leak", "load_batch")

    def test_device_that_the_baseline_did_not_use_has_grown(self):
        new = make_network_log()
        new.allocate(MIB, device=-2)
        self.assertIn("pinned:0 peaks at 1 MiB", self.check(make_network_log(), new, status=1))

    def test_partitions_are_paired_by_name(self):
        for name, layout, sizes in ("old.log", "flow=1G,chem=1G", (1, 9)), ("new.log", "chem=1G,flow=1G", (9, 1)):
            program = Program()
            for partition, size in zip(("flow", "chem"), sizes):
                program.call("device", partition)
                program.allocate(size * MIB)
            self.trace(program, name, VRAM_PARTITIONS=layout)
        self.assertIn("gpu:1 (flow) peaks at 9 MiB", self.text("check", "new.log", "--baseline", "old.log", status=1))

    def test_part_of_a_run_is_no_baseline_on_either_side(self):
        partial, tidy = MadeLog("; Part = 2"), make_network_log()
        tidy.free(*tidy.blocks)
        partial.allocate(MIB)
        self.assertIn("baseline is no measure", self.check(partial, tidy, status=2))
        self.assertIn("Whether it has grown is unknown", self.check(make_network_log(), partial, status=2))

    def test_ranks_are_compared_with_their_own(self):
        for directory, sizes in ("old", (1, 9)), ("new", (2, 9)), ("more", (1, 9, 1)):
            for rank, size in enumerate(sizes):
                self.trace(holding(size * MIB), f"{directory}/{rank}.log", RANK=rank)
        self.assertIn("rank 0 gpu:0 peaks", self.text("check", "new", "--baseline", "old", status=1))
        self.assertIn("rank 2 gpu:0 has no counterpart", self.get_error("check", "more", "--baseline", "old"))
        self.assertIn("rank 2 gpu:0 of the baseline has no", self.get_error("check", "old", "--baseline", "more"))
        for flag in "--allow-missing-ranks", "--rank=[01]":
            self.vram("check", "old", "--baseline", "more", flag)

    def test_processes_with_no_rank_are_paired_by_program_whichever_started_first(self):
        for directory, starts in ("old", ("09:30", "09:31")), ("new", ("09:31", "09:30")):
            for pid, (program, start) in enumerate(zip(("mesher", "solver"), starts), 1):
                log = MadeLog(pid=pid, start=start)
                log.allocate(pid * MIB)
                self.write(f"{directory}/{pid}.log", log.text().replace("Program = app", f"Program = {program}"))
        self.vram("check", "new", "--baseline", "old")


if __name__ == "__main__":
    main()
