"""The wheel: built from a git URL with no toolkit on the path, and installed in a new virtual environment."""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from harness import MIB, CommandTest, main

SOURCE = Path(__file__).resolve().parents[2]
TRAIN_MLP = SOURCE / "tests/frameworks/programs/train_mlp.py"


class Wheel(CommandTest):
    @classmethod
    def setUpClass(cls):
        """The repository is a new one, so that it has the working tree's uncommitted changes."""
        root = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.venv = root / "new environment"
        environment = {name: value for name, value in os.environ.items()
                       if not name.startswith(("PYTHON", "LD_", "LIBVRAM", "GIT_"))}
        environment["PATH"] = ":".join(entry for entry in os.get_exec_path() if not Path(entry, "nvcc").exists())

        def run(*command):
            subprocess.run(command, env=environment, cwd=root, check=True)

        git = ("git", f"--git-dir={root}/libvram.git", "-c", "user.name=test", "-c", "user.email=test@localhost")
        run(*git, "init", "--quiet", "--bare")
        run(*git, f"--work-tree={SOURCE}", "add", "--all")
        run(*git, f"--work-tree={SOURCE}", "commit", "--quiet", "--message=Snapshot")
        run(sys.executable, "-m", "venv", cls.venv)
        pip = (cls.venv / "bin/python", "-m", "pip", "--quiet", "--disable-pip-version-check")
        run(*pip, "wheel", f"git+file://{root}/libvram.git")
        [cls.wheel] = root.glob("*.whl")
        run(*pip, "install", "--no-index", cls.wheel)
        [site_packages] = cls.venv.glob("lib/python*/site-packages")
        (site_packages / "frameworks.pth").write_text(sysconfig.get_path("platlib"))

    def setUp(self):
        super().setUp()
        self.tool, self.python = self.venv / "bin/vram", self.venv / "bin/python"
        del self.environment["PYTHONPATH"]

    def test_one_wheel_serves_every_python_version(self):
        self.assertRegex(self.wheel.name, r"^libvram-[\d.]+-py3-none-linux_")

    def test_binaries_need_only_the_c_runtime(self):
        [prefix] = self.venv.glob("lib/python*/site-packages/vram/native")
        for binary in ("bin/vram", "lib/libvram.so.0", "lib/libvram_preload.so"):
            dependencies = re.findall(r"(\S+) => (.*)", self.run_command("ldd", prefix / binary, LD_PRELOAD=""))
            external = {name.split(".")[0] for name, path in dependencies if not path.startswith(str(self.venv))}
            self.assertLessEqual(external, {"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s"}, binary)

    def test_module_finds_its_library(self):
        program = "import vram; vram.set_limit(0, 1 << 30); print(vram.__version__, vram.list_devices()[0].total_bytes)"
        version, total_bytes = self.run_command(self.python, "-c", program, VRAM_SIMULATE="8G").split()
        self.assertEqual((version, int(total_bytes)), (self.wheel.name.split("-")[1], 1024 * MIB))

    def test_one_command_names_the_leaking_line(self):
        self.trace_program(TRAIN_MLP, "leaking")
        self.assert_leak(self.find_line("validation_loss = ", TRAIN_MLP), 40 * MIB)
        self.assertEqual(self.read_devices()["gpu:0"]["growth"]["mark"], "Optimizer.step")


if __name__ == "__main__":
    main()
