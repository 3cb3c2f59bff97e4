"""The vram module with no framework: how it finds the library, its device calls, marks, tags and statistics."""

import json
import shutil
import sys
import textwrap

from programs import BUILD, SOURCE, InstalledTest, ProgramTest, main, unsanitized

PRELUDE = """
import ctypes, json, unittest, vram
from vram._library import load_library
check = unittest.TestCase()
GIB = 1 << 30

def allocate(size):
    return load_library().vram_malloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(size)) == 0
"""

TAGGED_PROGRAM = PRELUDE + """
@vram.tag("outer")
def work():
    try:
        with vram.tag("caf\\xe9\\0;\\n"):
            allocate(3000)
            raise KeyError
    except KeyError:
        allocate(2000)

vram.mark(7)
work()
allocate(1000)
vram.trim()
print(json.dumps(vram.stats()))
"""


@unsanitized
class Installation(InstalledTest):
    def get_module_directory(self):
        return self.call("pkg-config", "--variable=pythondir", "vram", PKG_CONFIG_PATH=self.libdir / "pkgconfig").strip()

    def test_installed_module_needs_only_pythonpath(self):
        output = self.trace(sys.executable, "-c", TAGGED_PROGRAM, PYTHONPATH=self.get_module_directory(),
                            VRAM_SIMULATE="1G")
        expected = {"live_bytes": 6000, "total_bytes": 1 << 30, "allocations": 3, "driver_allocations": 1}
        self.assertLessEqual(expected.items(), json.loads(output).items())
        device = self.first_device(self.tool)
        self.assertEqual([owner["tag"] for owner in device["at_end"]["owners"]], ["caf\xe9\\0;\n", "outer", None])
        self.assertEqual(device["marks"], 1)

    def test_copied_module_finds_the_library_through_the_environment(self):
        shutil.copytree(f"{self.get_module_directory()}/vram", self.directory / "vram")
        command = (sys.executable, "-c", "import vram; vram.stats('cpu:0')")
        self.assertIn("Set LIBVRAM", self.call(*command, LIBVRAM="/nowhere/libvram.so.0", status=1))
        self.assertIn("Set LIBVRAM", self.call(*command, LIBVRAM="libm.so.6", status=1))
        self.call(*command, LIBVRAM=self.libdir / "libvram.so.0")
        self.call(*command, LD_LIBRARY_PATH=self.libdir)


@unsanitized
class DeviceCalls(ProgramTest):
    def run_python(self, program, simulate="2x8G"):
        return self.call(sys.executable, "-c", PRELUDE + textwrap.dedent(program), PYTHONPATH=SOURCE / "python",
                         LIBVRAM=BUILD / "src/libvram.so", VRAM_SIMULATE=simulate)

    def test_version_is_that_of_the_library(self):
        self.run_python("""
            load_library().vram_version.restype = ctypes.c_char_p
            check.assertEqual(vram.__version__, load_library().vram_version().decode())
        """)

    def test_querying_gpus_fixes_no_setting(self):
        self.run_python("""
            check.assertIs(vram.is_gpu_available(), True)
            check.assertEqual(vram.list_gpus(), [vram.get_gpu_properties(0), vram.get_gpu_properties(1)])
            gpu = vram.get_gpu_properties(1)
            check.assertEqual((gpu.total_bytes, gpu.id, gpu.cuda_ordinal, gpu.simulated), (8 * GIB, 1, 1, True))
            check.assertRaisesRegex(Exception, "libvram: .*2", vram.get_gpu_properties, 2)
            vram.set_visible_gpus([1])
            check.assertEqual([(d.name, d.cuda_ordinal) for d in vram.list_devices()], [("gpu:0", 1), ("cpu:0", -1)])
            check.assertRaises(RuntimeError, vram.set_visible_gpus, [0])
        """)

    def test_hiding_every_gpu_leaves_the_cpu(self):
        self.run_python("""
            vram.set_visible_gpus([])
            check.assertEqual((vram.is_gpu_available(), [str(d) for d in vram.list_devices()]), (False, ["cpu:0"]))
        """)

    def test_limit_fraction_and_growth_apply_to_their_gpu(self):
        self.run_python("""
            vram.set_limit(0, 5 * GIB)
            vram.set_fraction(1, 0.25)
            vram.set_growth(1, False)
            check.assertEqual([(d.total_bytes, d.growth) for d in vram.list_devices()[:2]],
                              [(5 * GIB, True), (2 * GIB, False)])
        """)

    def test_option_takes_the_form_of_its_variable(self):
        self.run_python("""
            vram.set_option("VRAM_LIMIT", "1G")
            vram.set_option("VRAM_GROWTH", False)
            vram.set_option("VRAM_FRACTION", 0.01)
            vram.set_option("VRAM_FRACTION", None)
            check.assertRaisesRegex(Exception, "no unit", vram.set_option, "VRAM_LIMIT", 4096)
            check.assertEqual({(d.total_bytes, d.growth) for d in vram.list_devices()[:2]}, {(GIB, False)})
        """)

    def test_placement_selects_a_partition_and_is_restored(self):
        self.run_python("""
            vram.set_partitions(0, {"flow": 2 * GIB, "chem": GIB})
            vram.set_partitions(1, [GIB, GIB])
            devices = vram.list_devices()
            check.assertEqual([d.partition for d in devices], ["flow", "chem", "", "", ""])
            with check.assertRaises(KeyError), vram.device("chem") as chem:
                allocate(100)
                with vram.device(devices[3]):
                    allocate(20)
                raise KeyError
            allocate(3)
            check.assertEqual(chem, devices[1])
            check.assertEqual([vram.stats(d)["live_bytes"] for d in devices], [3, 100, 0, 20, 0])
        """)

    def test_soft_placement_replaces_a_missing_device(self):
        self.run_python("""
            check.assertRaisesRegex(RuntimeError, "gpu:7", vram.device("gpu:7").__enter__)
            vram.set_soft_placement(True)
            with vram.device("gpu:7") as replacement:
                check.assertIn(replacement, vram.list_devices())
        """)

    def test_trace_level_and_placement_log_reach_stderr(self):
        output = self.run_python("""
            allocate(111)
            vram.set_trace_level(1)
            allocate(222)
        """)
        self.assertNotIn("Rows = 1, Cols = 111", output)
        self.assertIn("Rows = 1, Cols = 222", output)
        self.assertIn("gpu:0", self.run_python("vram.set_log_placement(True); allocate(1)"))

    def test_invalid_arguments_are_rejected_and_never_wrapped(self):
        self.run_python("""
            check.assertRaisesRegex(ValueError, "limit_bytes", vram.set_limit, 0, -1)
            check.assertRaisesRegex(ValueError, "gpu", vram.set_limit, 1 << 32, GIB)
            check.assertRaisesRegex(TypeError, "limit_bytes", vram.set_limit, 0, "4G")
            check.assertRaisesRegex(TypeError, "True or False", vram.set_growth, None, "off")
            check.assertRaisesRegex((ValueError, RuntimeError), "libvram", vram.set_fraction, None, 1.5)
            check.assertEqual(vram.list_devices()[0].total_bytes, 8 * GIB)
        """)


if __name__ == "__main__":
    main()
