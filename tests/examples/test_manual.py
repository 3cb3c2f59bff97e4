"""The programs in the manual build without warnings and run, and the guide's commands do what it says."""

import re
import shutil

from programs import (BUILD, INCLUDE, LINK_SHARED, SOURCE, TOOLKIT, InstalledTest, ProgramTest, main, needs_cuda,
                      unsanitized)

MOCK = BUILD / "tests/mock_cuda"
OVER_DRIVER = BUILD / "tests/preload"  # has a runtime that calls the driver, as the real one does


def programs_in(page):
    blocks = re.findall(r"^```c\n(.*?)^```", (SOURCE / page).read_text(), re.M | re.S)
    return [block for block in blocks if "int main(" in block]


@unsanitized
class Manual(ProgramTest):
    def build(self, text, name):
        (self.directory / f"{name}.c").write_text(text)
        self.call("cc", "-Wall", "-Wextra", "-Werror", INCLUDE, f"{name}.c", *LINK_SHARED, "-o", name)

    def test_the_readme(self):
        programs = programs_in("README.md")
        self.assertTrue(programs)
        for text in programs:
            self.build(text, "program")
            self.trace("./program", VRAM_SIMULATE="on")
            self.assertGreater(self.first_device()["allocations"], 0)


@needs_cuda
@unsanitized
class Guide(InstalledTest):
    """On the mock, from an installed copy. Its nvcc is the host's compiler, as the program has no kernels."""

    def setUp(self):
        super().setUp()
        shutil.copy(MOCK / "libvram_mock.so", (self.libdir / "libvram.so").resolve())  # no mock can go under that one
        (self.libdir / "libvram_mock.so").symlink_to("libvram.so")
        runtime = f"-L{OVER_DRIVER} -lcudart_over_driver -L{MOCK} -lcudart -lpthread -ldl"
        nvcc = self.prefix / "bin/nvcc"
        nvcc.write_text(f'#!/bin/sh\nexec c++ -Wall -Wextra -Werror -I{TOOLKIT}/include -x c++ "$@" {runtime}\n')
        nvcc.chmod(0o755)

    def follow(self, session):
        """Each command prints the lines below it."""
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.M):
            ending = "; true" if "out of memory" in shown else ""
            output = self.call("sh", "-c", f"PATH={self.prefix}/bin:$PATH; {command}{ending}",
                               PKG_CONFIG_PATH=self.libdir / "pkgconfig",
                               LD_LIBRARY_PATH=f"{self.libdir}:{OVER_DRIVER}:{MOCK}")
            for piece in re.split(r"\n|\.\.\.", shown):
                self.assertIn(" ".join(piece.split()), " ".join(output.split()), command)

    def test_it_does_what_it_says(self):
        blocks = re.findall(r"^```(cuda|diff|console)\n(.*?)^```", (SOURCE / "docs/guide.md").read_text(), re.M | re.S)
        self.assertEqual({kind for kind, _ in blocks}, {"cuda", "diff", "console"})
        source = self.directory / "heat.cu"
        for kind, text in blocks:
            if kind == "cuda":
                source.write_text(text)
            elif kind == "diff":
                old, new = ("".join(re.findall(f"^[ {sign}](.*\n)", text, re.M)) for sign in "-+")
                self.assertIn(old, source.read_text())
                source.write_text(source.read_text().replace(old, new))
            else:
                self.follow(text)


if __name__ == "__main__":
    main()
