"""The promises of the headers and of the library's exports."""

import re
import shutil

from programs import BUILD, INCLUDE, SOURCE, TOOLKIT, ProgramTest, main, needs, needs_cuda, unsanitized

HERE = SOURCE / "tests/install"
LIBRARY = BUILD / "src/libvram.so"
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Wpadded", "-Wshadow", "-Wconversion", "-Werror"]
LANGUAGES = (["cc", "-std=c99"], ["c++", "-x", "c++", "-std=c++11"])


class Headers(ProgramTest):
    def compile(self, *flags):
        for language in LANGUAGES:
            for streams in ([], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]):
                self.call(*language, *STRICT, *streams, *flags, INCLUDE, "-fsyntax-only", HERE / "every_macro.c",
                          CPATH="")

    def test_c99_and_cxx11_with_no_cuda_header(self):
        self.compile()

    @needs_cuda
    def test_c99_and_cxx11_with_cuda(self):
        self.compile("-DWITH_CUDA", "-isystem", f"{TOOLKIT}/include")

    @needs(f"{TOOLKIT}/bin/nvcc")
    @needs_cuda
    def test_nvcc(self):
        for streams in ("legacy", "per-thread"):
            self.call(f"{TOOLKIT}/bin/nvcc", "-x", "cu", "-c", "-Werror", "all-warnings", "--default-stream", streams,
                      "-DWITH_CUDA", INCLUDE, HERE / "every_macro.c")


@unsanitized
class Exports(ProgramTest):
    def symbols(self, *arguments):
        return set(re.findall(r"^[0-9a-f]+ [B-Z] (\w+)", self.call("nm", "--defined-only", *arguments), re.M))

    def test_the_headers_the_version_script_and_the_library_agree(self):
        headers = "".join(path.read_text() for path in (SOURCE / "include").glob("*.h"))
        declared = set(re.findall(r"^VRAM_API [^(]*?(\w+)\(", headers, re.M))
        self.assertIn("vram_malloc", declared)
        self.assertEqual(set(re.findall(r"(vram_\w+);", (SOURCE / "src/exports.map").read_text())), declared)
        self.assertEqual(self.symbols("-D", LIBRARY), declared)

    def test_the_static_library_defines_only_our_names(self):
        names = self.symbols("-g", BUILD / "src/libvram.a")
        self.assertIn("vram_malloc", names)
        self.assertEqual([name for name in names if not name.startswith("vram_") and name != "DW"], [])  # DW.ref.*

    def test_the_api_page_names_every_call(self):
        page = (SOURCE / "docs/api.md").read_text() + (SOURCE / "docs/frameworks.md").read_text()
        page += (SOURCE / "docs/porting.md").read_text()
        calls = {re.sub("_(at|sized)$", "", name) for name in self.symbols("-D", LIBRARY)}
        self.assertEqual([name for name in calls if name not in page], [])


@needs("abidiff")
class Baseline(ProgramTest):
    @unsanitized
    def test_the_library_keeps_its_recorded_interface(self):
        """After an addition, `tools/dev abi` records it."""
        if ".debug_info" not in self.call("readelf", "-S", LIBRARY):
            self.skipTest("the library has no debug information")
        self.call("python3", HERE / "abi.py", "check", LIBRARY)

    def build_sample(self, edits):
        """A library of two functions, from the real header with those edits."""
        header = (SOURCE / "include/vram.h").read_text()
        source = ("#include <vram.h>\nvram_status vram_trim(vram_device *device) { return 0; }\n"
                  "vram_status vram_device_stats_sized(vram_device *d, vram_stats *out, size_t size) { return 0; }\n")
        for old, new in edits.items():
            self.assertIn(old, header)
            header, source = header.replace(old, new), source.replace(old, new)
        (self.directory / "include/vram.h").write_text(header)
        (self.directory / "sample.c").write_text(source)
        self.call("cc", "-g", "-shared", "-fPIC", "-Iinclude", "sample.c", "-o", "sample.so")

    def test_only_additions_and_growth_at_the_end_pass(self):
        shutil.copytree(HERE, self.directory / "tests/install")
        (self.directory / "include").mkdir()
        self.build_sample({})
        self.call("python3", "tests/install/abi.py", "record", "sample.so")
        growth = {"} vram_stats;": "uint64_t more; } vram_stats;"}
        narrowing = {"uint64_t frees;": "uint32_t frees;"}
        for edits, expected in (
            (growth, "passes"),
            ({"OVERRUN = 10": "OVERRUN = 10, VRAM_ERR_MORE = 11"}, "passes"),
            ({"uint64_t frees;": "uint64_t more; uint64_t frees;"}, "fails"),
            (narrowing, "fails"),
            (growth | narrowing, "fails"),
            (growth | {"uint64_t frees;": "uint64_t sooner; uint64_t frees;"}, "fails"),
            (growth | {"VRAM_ERR_BUSY = 8": "VRAM_ERR_BUSY = 80"}, "fails"),
            ({"vram_trim(vram_device *device": "vram_trim(vram_device *device, int more"}, "fails"),
            ({"vram_trim": "vram_shrink"}, "fails"),
        ):
            with self.subTest(edits):
                self.build_sample(edits)
                check = "python3 tests/install/abi.py check sample.so && echo passes || echo fails"
                self.assertEqual(self.call("sh", "-c", check).split()[-1], expected)


if __name__ == "__main__":
    main()
