"""An unchanged CUDA program relinked against an installed libvram, the same one renamed, and Fortran."""

import itertools
import re
import shutil

from programs import (BUILD, SOURCE, TOOL, TOOLKIT, InstalledTest, line_of, main,
                      needs, needs_cuda, unsanitized)

PROGRAM = SOURCE / "tests/porting/unchanged.cc"
SITES = [line_of(PROGRAM, text) for text in ("(&cast", "(&uncast", "(&pitched", "(&scratch")]
MOCK = BUILD / "tests/mock_cuda"
NVCC = f"{TOOLKIT}/bin/nvcc"
GXX = ["c++", "-g", f"-I{TOOLKIT}/include"]
ON_SHARED_MOCK = [f"-L{MOCK}", "-lcudart"]
ON_STATIC_MOCK = [BUILD / "tests/porting/mock_static.o"]

BARE = """#include <cuda_runtime_api.h>
int main() { void *block; return cudaMalloc(&block, 1) || cudaFree(block); }
"""
OVERSIZED_REQUEST = """#include <cstdio>
#include <cuda_runtime_api.h>
void NAME() {
    void *block;
    int before = cudaPeekAtLastError(), result = cudaMalloc(&block, size_t(1) << 40);
    std::printf("NAME: %d %d %d\\n", before, result, cudaPeekAtLastError());
}
"""
CALLS_BOTH = "void in_library(); int main() { in_library(); in_program(); }"


@needs_cuda
@unsanitized
class Relinking(InstalledTest):
    def check(self, *command, **settings):
        """The program is pooled and logged, its report names its lines, and it obeys a limit."""
        settings["LD_LIBRARY_PATH"] = f"{MOCK}:{self.libdir}:{TOOLKIT}/lib64" if len(command) == 1 else \
            f"{self.libdir}:{TOOLKIT}/lib64"
        output = self.trace(*command, **settings)
        device = self.first_device()
        self.assertEqual((device["allocations"], device["frees"], device["peak_live_bytes"]), (4, 4, 20 << 20))
        report = self.call(TOOL, "report", "run.log")
        for site in SITES:
            self.assertIn(site, report)
        output_on_failure = self.call(*command, status=3, VRAM_LIMIT="10M", **settings)
        self.assertIn(f"line {SITES[1].split(':')[1]}: CUDA error 2", output_on_failure)
        self.assertRegex(output_on_failure, r"8 MiB in 1 block from (main at|\S*unchanged.cc:)")
        return output

    def check_on_the_mock(self):
        self.assertIn("received 1.5", self.check("./a.out"))

    def check_on_the_real_runtime(self):
        self.check("./a.out", "--no-driver", VRAM_SIMULATE="on")

    def static_flags(self):
        """No mock can go under libvram.so. With that gone, the same flags find the static library."""
        for library in self.libdir.glob("libvram.so*"):
            library.unlink()
        return self.pkg_config("vram-wrap") + ["-lpthread", "-ldl"]

    def test_gcc_with_a_shared_runtime(self):
        self.call(*GXX, "-O0", PROGRAM, "-Wl,--as-needed", *self.static_flags(), *ON_SHARED_MOCK)
        self.assertIn("libvram_preload.so", self.call("readelf", "-d", "a.out"))
        self.check_on_the_mock()

    def test_gcc_optimised_with_a_static_runtime_and_per_thread_streams(self):
        self.call(*GXX, "-O2", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM", PROGRAM, *self.static_flags(), *ON_STATIC_MOCK,
                  "-rdynamic")  # the mock is the driver too
        self.check_on_the_mock()
        self.assertIn("Stream = per-thread", (self.directory / "run.log").read_text())

    @needs(NVCC)
    def test_nvcc(self):
        self.call(NVCC, "-g", "-x", "cu", "-c", PROGRAM, "-o", "program.o")
        self.call(NVCC, "program.o", *self.pkg_config("vram-wrap"))
        self.check_on_the_real_runtime()
        self.call(NVCC, "-cudart", "shared", "program.o", *self.pkg_config("vram-wrap"))
        self.check_on_the_real_runtime()
        self.call(NVCC, "-cudart", "none", "program.o", *self.static_flags(), *ON_SHARED_MOCK)
        self.check_on_the_mock()

    @needs("cmake")
    def test_cmake(self):
        self.build_with_cmake(f"""
            project(user CXX)
            find_package(vram 0.1 REQUIRED)
            add_executable(a.out {PROGRAM})
            target_include_directories(a.out PRIVATE {TOOLKIT}/include)
            target_link_directories(a.out PRIVATE {TOOLKIT}/lib64 {TOOLKIT}/lib)
            target_link_libraries(a.out cudart_static vram::wrap pthread dl rt)""")
        self.assertIn("libvram_preload.so", self.call("readelf", "-d", "a.out"))
        self.check_on_the_real_runtime()

    def link_with_cudart(self, linker, *parts):
        self.call(*GXX, f"-fuse-ld={linker}", f"-L{TOOLKIT}/lib64", f"-L{TOOLKIT}/lib", "-Wl,--as-needed", *parts,
                  "-lpthread", "-ldl", "-lrt")

    def test_any_order_links(self):
        """A program that calls nothing but what is wrapped gives the linker no other reason to take cudart."""
        (self.directory / "bare.cc").write_text(BARE)
        self.call(*GXX, "-c", "bare.cc")
        shared = "-Wl,--push-state,--no-as-needed,-lcudart,--pop-state"  # any other call would make it needed
        linkers = [name for name in ("bfd", "gold", "lld") if shutil.which(f"ld.{name}")]
        for linker, cudart in itertools.product(linkers, ("-lcudart_static", shared)):
            for parts in itertools.permutations((["bare.o"], [cudart], self.pkg_config("vram-wrap"))):
                with self.subTest(linker=linker, parts=parts):
                    self.link_with_cudart(linker, *itertools.chain(*parts))
                    self.trace("./a.out", VRAM_SIMULATE="on", LD_LIBRARY_PATH=f"{self.libdir}:{TOOLKIT}/lib64")
                    self.assertEqual(self.first_device()["allocations"], 1)

    def test_each_copy_of_the_runtime_has_its_own_last_error(self):
        (self.directory / "part.cc").write_text(OVERSIZED_REQUEST.replace("NAME", "in_library"))
        (self.directory / "main.cc").write_text(OVERSIZED_REQUEST.replace("NAME", "in_program") + CALLS_BOTH)
        self.call("ar", "rcs", "libmock.a", *ON_STATIC_MOCK)
        flags = [*self.pkg_config("vram-wrap"), "libmock.a", "-Wl,--exclude-libs,libmock.a"]
        self.call(*GXX, "-shared", "-fPIC", "part.cc", "-o", "libpart.so", *flags)
        self.call(*GXX, "main.cc", "-L.", "-lpart", *flags)
        output = self.call("./a.out", VRAM_SIMULATE="1G", LD_LIBRARY_PATH=f".:{self.libdir}")
        self.assertIn("in_library: 0 2 2\nin_program: 0 2 2\n", output)

    def test_owners_have_readable_names_where_the_binary_has_them(self):
        (self.directory / "named.cc").write_text(OVERSIZED_REQUEST.replace("NAME", "grow") + "int main() { grow(); }")
        self.link_with_cudart("bfd", "named.cc", *self.pkg_config("vram-wrap"), "-lcudart_static")
        settings = {"VRAM_SIMULATE": "1G", "LD_LIBRARY_PATH": self.libdir}
        self.assertRegex(self.call("./a.out", **settings), r"from grow\(\) at \S*a.out\+0x")
        self.call("strip", "a.out")
        self.assertRegex(self.call("./a.out", **settings), r"from \S*a.out\+0x[^`]*`vram run -- ./a.out`")

    def rename_as_the_manual_says(self):
        [command] = re.findall(r"```sh\n(find [^`]*)```", (SOURCE / "docs/porting.md").read_text())
        self.call("sh", "-c", command.replace("find .", "find . -path ./root -prune -o", 1))

    def test_the_manuals_command_renames_a_whole_tree(self):
        files = [self.directory / "src/deep er" / f"a.{end}" for end in "c h cc cpp cxx hpp hh cu cuh inl inc".split()]
        files[0].parent.mkdir(parents=True)
        for file in files:
            file.write_text("cudaFree(p); ::cudaMemGetInfo(f, t); cudaFreeHost(q); my_cudaFree(r); cudaMalloc3D(s);\n")
        self.rename_as_the_manual_says()
        self.rename_as_the_manual_says()
        self.assertEqual({file.read_text() for file in files}, {
            "vram_cudaFree(p); ::vram_cudaMemGetInfo(f, t); cudaFreeHost(q); my_cudaFree(r); cudaMalloc3D(s);\n"})

    def test_search_and_replace(self):
        shutil.copy(PROGRAM, self.directory)
        self.rename_as_the_manual_says()
        flags = ["-include", "vram_cuda.h", *self.pkg_config("vram")]
        self.call(*GXX, PROGRAM.name, *flags, f"-L{TOOLKIT}/lib64", "-lcudart")
        self.check_on_the_real_runtime()
        self.call(*GXX, PROGRAM.name, "-l:libvram.a", "-Wl,--as-needed", *flags, *ON_SHARED_MOCK)
        self.check_on_the_mock()


if __name__ == "__main__":
    main()
