"""The packed GPU check: it stands alone, and its script reports what happened, here on the mock runtime."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from programs import BUILD, SOURCE, TOOLKIT, ProgramTest, main, needs, unsanitized

C_LIBRARY = re.compile(r"(lib(c|m|dl|rt|pthread|cuda)\.so|ld-linux|ld64)")


@needs(f"{TOOLKIT}/bin/nvcc")
@unsanitized
class Pack(ProgramTest):
    @classmethod
    def setUpClass(cls):
        directory = tempfile.mkdtemp(prefix="vram-pack-")
        cls.addClassCleanup(shutil.rmtree, directory)
        cls.original = Path(directory) / "pack"
        subprocess.run([SOURCE / "tests/gpu/pack", BUILD, cls.original], check=True)

    def setUp(self):
        super().setUp()
        self.pack = self.directory / "moved pack"
        shutil.copytree(self.original, self.pack, symlinks=True)
        self.files = [path for path in self.pack.rglob("*") if path.is_file() and not path.is_symlink()]

    def switch_to_mock(self):
        [libvram] = [path for path in self.files if path.name.startswith("libvram.so")]
        [cudart] = self.pack.rglob("libcudart.so.*")
        shutil.copy(BUILD / "tests/mock_cuda/libvram_mock.so", libvram)
        cudart.unlink()
        cudart.symlink_to(BUILD / "tests/mock_cuda" / cudart.name)
        (self.pack / "bin/gpu-check").unlink()
        (self.pack / "bin/gpu-check").symlink_to(BUILD / "tests/gpu/gpu-check-on-mock")

    def test_it_is_small_and_has_every_library_that_it_needs(self):
        self.assertLess(sum(path.stat().st_size for path in self.files), 50 << 20)
        binaries = [path for path in self.files if path.read_bytes().startswith(b"\x7fELF")]
        needed = set(re.findall(r"NEEDED.*\[(.*)\]", self.call("readelf", "--dynamic", *binaries)))
        self.assertIn("libvram.so.0", needed)
        carried = {path.name for path in self.pack.rglob("*")}
        self.assertEqual({name for name in needed - carried if not C_LIBRARY.match(name)}, set())

    def test_with_no_gpu_it_is_skipped(self):
        self.call(self.pack / "run", status=77, CUDA_VISIBLE_DEVICES="")
        self.assertIn("gpu-check: skipped", (self.pack / "results.txt").read_text())

    def test_the_examples_pass(self):
        self.switch_to_mock()
        (self.pack / "bin/vram").unlink()
        (self.pack / "bin/vram").symlink_to(BUILD / "tests/cli/vram-on-mock")
        self.assertRegex(self.call(self.pack / "run", "examples"), r"\d\d passed, 0 skipped, 0 failed")

    def test_frameworks_that_the_machine_lacks_are_skipped(self):
        self.switch_to_mock()
        python = self.pack / "bin/python3"
        python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')  # which sees no installed package
        python.chmod(0o755)
        self.assertRegex(self.call(self.pack / "run", "frameworks", PYTHONPATH=""), r" 0 passed, \d+ skipped, 0 failed")

    def test_it_goes_on_after_a_failure(self):
        self.switch_to_mock()
        (self.pack / "parts/a.sh").write_text('checks() { check one prints yes echo no; check two true; kill -9 $$; }')
        (self.pack / "parts/b.sh").write_text('checks() { check three bash -c "exit 77"; check four true; }')
        self.call(self.pack / "run", "a", "b", status=1)
        results = (self.pack / "results.txt").read_text()
        self.assertEqual(re.findall(r"^(ok|skipped|FAILED) +(\w+)", results, re.M), [
            ("FAILED", "one"), ("ok", "two"), ("FAILED", "the"), ("skipped", "three"), ("ok", "four")])
        self.assertIn("2 passed, 1 skipped, 2 failed", results)


if __name__ == "__main__":
    main()
