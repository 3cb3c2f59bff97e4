"""How libraries are loaded and bound: constructors, symbol names, RTLD_NEXT and several copies of libvram."""

import shutil

from preloading import HERE, MOCK, PRELOAD, PreloadTest
from programs import main, unsanitized

HOST = HERE / "plugin_host"
OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY


@unsanitized
class Loading(PreloadTest):
    def run_host(self, *plugins, preload=(PRELOAD,), **settings):
        """Returns each plug-in's result."""
        output = self.call(HOST, *plugins, LD_PRELOAD=" ".join(map(str, preload)), LD_LIBRARY_PATH=MOCK, VRAM_TRACE=3,
                           VRAM_TRACE_FILE="run.log", **settings)
        return [int(line) for line in output.splitlines() if line.isdigit()]

    def assert_for_each_load_order(self, name, expected, **settings):
        library = HERE / f"lib{name}.so"
        self.assertEqual(self.run_host(library, **settings), [expected])
        self.assertEqual(self.run_host(preload=(PRELOAD, library), **settings), [expected])
        self.assertEqual(self.run_host(library, preload=(PRELOAD, "libcuda.so.1"), **settings), [expected])

    def test_variable_named_like_driver_function_stays_a_variable(self):
        self.assertEqual(self.run_host(HERE / "libvariables.so"), [0])
        self.assertEqual(self.first_device()["peak_live_bytes"], 1000)
        self.assertEqual(self.run_host(preload=(PRELOAD, HERE / "libvariables.so")), [0])
        self.assertEqual(self.first_device()["peak_live_bytes"], 1000)

    def test_thread_joined_by_constructor_can_allocate(self):
        self.assert_for_each_load_order("constructor", 0, VRAM_LIMIT="1G", MOCK_NVML=1)
        self.assertEqual(len(self.events("allocate")), 2)

    def test_rtld_next_does_not_bypass_limit(self):
        self.assert_for_each_load_order("next", OUT_OF_MEMORY, VRAM_LIMIT="256M")

    def copy_static_plugin(self):
        return [shutil.copy(HERE / "libstatic_copy.so", self.directory / f"copy{index}.so") for index in range(2)]

    def test_static_copies_share_one_limit(self):
        first, second = self.run_host(*self.copy_static_plugin(), preload=(), VRAM_LIMIT="1G")
        self.assertTrue(first == 0 and second != 0, (first, second))

    def test_static_copies_are_charged_once_under_preload(self):
        plugins = [HERE / "libdirect_plugin.so", *self.copy_static_plugin()]
        self.assertEqual(self.run_host(*plugins, VRAM_FRACTION=0.125), [0, 0, 0])
        self.assertNotEqual(self.run_host(*plugins, VRAM_FRACTION=0.1)[2], 0)


main()
