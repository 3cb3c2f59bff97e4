"""The preloaded library changes nothing that it is not asked to, and the real runtime takes its hooks."""

import subprocess
import sys
from pathlib import Path

from preloading import HERE, PRELOAD, MOCK, PreloadTest
from programs import BUILD, SOURCE, TOOL, TOOLKIT, main, needs, unsanitized

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
[RUNTIME_NAME] = [path.name for path in MOCK.glob("libcudart.so.*") if path.is_file()]


@unsanitized
class Optimised(PreloadTest):
    LIBRARY = PRELOAD

    def preloaded(self, *command, preload=None, **settings):
        return self.call(*command, LD_PRELOAD=preload or self.LIBRARY, NVTX_INJECTION64_PATH=self.LIBRARY,
                         **{"VRAM_TRACE": 3, "VRAM_TRACE_FILE": "run.log", **settings})

    def assert_unchanged(self, *command, **settings):
        self.assertEqual(self.preloaded(*command, **settings), self.call(*command, **settings))
        self.assertEqual(self.logs(), [])

    def test_dlsym_resolves_relative_to_its_caller(self):
        self.assertIn("next cut: libsymbols_below.so", self.call(HERE / "symbols", HERE / "libsymbols_plugin.so"))
        self.assert_unchanged(HERE / "symbols", HERE / "libsymbols_plugin.so")

    def test_a_shell_and_python(self):
        self.assert_unchanged("bash", "-c", "(echo a) | cat; ls /proc/self/fd", VRAM_LIMIT="nonsense")
        self.assert_unchanged(sys.executable, "-c", "import ctypes, ssl; print(hasattr(ctypes.CDLL(None), 'cuMemMap'))")

    @needs("mpirun")
    def test_mpirun_writes_nothing_and_each_rank_has_a_log(self):
        self.assert_unchanged(*MPIRUN, "echo", "hello")
        self.preloaded(*MPIRUN, HERE / "stepper", 1, VRAM_TRACE_FILE="%r.log", LD_LIBRARY_PATH=MOCK)
        self.assertEqual(self.logs(), ["0.log", "1.log"])

    def test_our_own_tests_pass(self):
        for test in ("api/test_requests", "cuda/test_synchronous", "cuda/test_devices", "trace/test-lines"):
            self.assertIn("Failures: 0, Errors: 0", self.call(BUILD / "tests" / test, LD_PRELOAD=self.LIBRARY))

    def test_a_program_built_with_a_sanitizer(self):
        (self.directory / "main.c").write_text("int main(void) { return 0; }")
        if subprocess.run(["cc", "-fsanitize=address", "main.c"], cwd=self.directory, check=False).returncode:
            self.skipTest("the compiler has no AddressSanitizer")
        self.assert_unchanged("./a.out", ASAN_OPTIONS="detect_leaks=0")
        self.call("cc", "-fsanitize=address", f"-I{TOOLKIT}/include", SOURCE / "tests/preload/direct.c", MOCK / "libcuda.so.1")
        self.preloaded("./a.out", ASAN_OPTIONS="detect_leaks=0", LD_LIBRARY_PATH=MOCK)
        self.assertEqual(self.first_device()["peak_live_bytes"], 1000)

    def test_a_driver_that_only_a_plugin_links(self):
        script = f"import ctypes; exit(ctypes.CDLL('{HERE}/libdirect.so').main())"
        self.preloaded(sys.executable, "-c", script, LD_LIBRARY_PATH=MOCK)
        self.assertEqual(self.first_device()["peak_live_bytes"], 1000)

    def test_a_plugins_own_wrapper_is_still_called(self):
        script = f"import ctypes; exit(ctypes.CDLL('{HERE}/libdirect_counted.so').main())"
        self.assertEqual(self.preloaded(sys.executable, "-c", script, LD_LIBRARY_PATH=MOCK), "counted\n")
        self.assertEqual(len(self.events("allocate")), 1)

    def test_calls_go_on_after_a_global_wrapper_is_closed(self):
        script = f"""import ctypes, _ctypes
wrapper = ctypes.CDLL('{HERE}/libdirect_counted.so', ctypes.RTLD_GLOBAL)
assert wrapper.main() == 0
_ctypes.dlclose(wrapper._handle)
exit(ctypes.CDLL('{HERE}/libdirect.so').main())"""
        self.preloaded(sys.executable, "-c", script, LD_LIBRARY_PATH=MOCK)
        self.assertEqual(len(self.events("allocate")), 2)

    def test_another_hook_on_either_side_sees_the_call_too(self):
        for order in (f"{self.LIBRARY} {HERE}/libcounter.so", f"{HERE}/libcounter.so {self.LIBRARY}"):
            self.assertEqual(self.preloaded(HERE / "direct", preload=order, LD_LIBRARY_PATH=MOCK), "counted\n")
            self.assertEqual(len(self.events("allocate")), 1)


class Unoptimised(Optimised):
    LIBRARY = HERE / "libvram_preload_unoptimised.so"


@unsanitized
class Idle(PreloadTest):
    LOAD = "import ctypes, os, sys; ctypes.CDLL('libcuda.so.1').cuInit(0); os.system(sys.argv[1])"

    def test_it_needs_only_the_c_library(self):
        needed = [line for line in self.call("readelf", "-d", PRELOAD).splitlines() if "NEEDED" in line]
        for line in needed:
            self.assertRegex(line, r"\[(libc\.|libdl\.|libpthread\.|ld-linux)")

    def test_a_driver_but_no_allocation_is_reported(self):
        output = self.run_preloaded(sys.executable, "-c", self.LOAD, "true", status=2)
        self.assertIn("loaded the CUDA driver, but no allocation was seen", output)

    def test_a_launcher_that_loads_the_driver_leaves_its_jobs_log(self):
        self.trace(sys.executable, "-c", self.LOAD, HERE / "direct", LD_PRELOAD=PRELOAD, LD_LIBRARY_PATH=MOCK)
        self.assertEqual(self.first_device()["peak_live_bytes"], 1000)

    def test_cudart_that_cannot_start_affects_only_pooling(self):
        """libvram.so holds the real cudart, which fails on the mock driver as it would on one that is too old."""
        self.assertNotIn("cannot start", self.run_preloaded(HERE / "stepper", 2, flags=["--limit", "1G"]))
        output = self.run_preloaded(HERE / "stepper", 2, flags=["--pool", "on"])
        self.assertEqual((output.count("runtime cannot start"), len(self.events("allocate"))), (1, 7))

    def test_nvtx_alone_writes_nothing(self):
        output = self.call(TOOL, "run", "--", HERE / "stepper", 2, status=2, LD_LIBRARY_PATH=MOCK)
        self.assertIn("--preload", output)


@unsanitized
class RealRuntime(PreloadTest):
    def assert_takes_the_hook(self, runtime, *arguments):
        (self.directory / "libcuda.so.1").symlink_to(MOCK / "libcuda.so.1")
        libraries = [Path(TOOLKIT) / "lib64", Path(TOOLKIT) / "lib"]
        self.call("cc", "-D_GNU_SOURCE", f'-DMOCK_VERSION="{RUNTIME_NAME}"', f"-I{TOOLKIT}/include",
                  SOURCE / "tests/preload/taken.c", *[f"-L{path}" for path in libraries], runtime, "-ldl", "-lpthread",
                  "-lrt")
        path = ":".join(map(str, [self.directory, *libraries]))
        self.assertEqual(self.call("./a.out", *arguments, LD_LIBRARY_PATH=path), "hook 0, own 1\n")
        self.assertEqual(self.call("./a.out", *arguments, LD_LIBRARY_PATH=path, LD_PRELOAD=PRELOAD), "hook 1, own 0\n")

    def test_static_cudart(self):
        self.assert_takes_the_hook("-lcudart_static", "")

    def test_shared_cudart(self):
        self.assert_takes_the_hook("-lcudart", "libcudart")

    def test_cublas(self):
        if not (found := list(Path(TOOLKIT).glob("lib*/libcublas.so"))):
            self.skipTest("the toolkit has no cuBLAS")
        self.assert_takes_the_hook("-lcudart_static", "libcublas.so", found[0])


main()
