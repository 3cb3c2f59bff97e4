"""Builds the worker and the allocators. The peers are installed and compiled in a cache outside the source tree."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from .workloads import Workload

SOURCES = Path(__file__).resolve().parent.parent
ROOT = SOURCES.parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "libvram" / "peers"


@dataclass(frozen=True)
class Allocator:
    label: str
    worker: Path
    module: Path
    name: str
    settings: tuple[tuple[str, str], ...] = ()

    def command(self, action: str, workload: Workload) -> list[str]:
        return [str(self.worker), str(self.module), self.name, action, workload.spec, *workload.options.split()]

    def environment(self, workload: Workload) -> dict[str, str]:
        ours = ("VRAM_", "PYTORCH_", "MOCK_", "CUDA_VISIBLE_")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        machine = {"MOCK_GPUS": f"{workload.gpus}x80G", "LD_LIBRARY_PATH": str(self.worker.parents[1] / "mock_cuda")}
        return inherited | machine | dict(self.settings)

    def varied(self, label: str, **settings: str) -> "Allocator":
        return replace(self, label=label, settings=(*self.settings, *settings.items()))


@dataclass(frozen=True)
class Peer:
    module: str
    allocators: dict[str, str]  # labels by name
    wheels: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()  # the parts of the wheels that are needed
    includes: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()

    @property
    def directory(self) -> Path:
        return CACHE / (self.wheels[0].replace("==", "-") if self.wheels else self.module)


PEERS = (
    Peer("cub", {"cub": "CUB", "cub-unlimited": "CUB, no cache limit"}),
    # Later releases compile the pool into a library with a private CUDA runtime, which no mock can replace.
    Peer(
        "rmm",
        {"rmm": "RMM"},
        wheels=("librmm-cu13==26.4.0", "rapids-logger==0.2.3"),
        kept=("librmm/", "rapids_logger/"),
        includes=("librmm/include", "librmm/include/rapids", "rapids_logger/include"),
        libraries=("librmm/lib64/librmm.so", "rapids_logger/lib64/librapids_logger.so"),
        defines=("LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE",),
    ),
    Peer(
        "pytorch",
        {"pytorch": "PyTorch"},
        wheels=("torch==2.16.0",),
        kept=("torch/lib/libc10", "torch/include/c10/", "torch/include/torch/headeronly/"),
        includes=("torch/include",),
        libraries=("torch/lib/libc10.so", "torch/lib/libc10_cuda.so"),
    ),
)


def print_progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def install(peer: Peer) -> None:
    """Unpacks the peer's headers and libraries. Its directory appears only once it is complete."""
    print_progress(f"Installing {', '.join(peer.wheels)} into {peer.directory}")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*download, "--disable-pip-version-check", "--dest", scratch, *peer.wheels], check=True)
        unpacked = Path(scratch) / "unpacked"
        for path in Path(scratch).glob("*.whl"):
            with zipfile.ZipFile(path) as wheel:
                wheel.extractall(unpacked, [name for name in wheel.namelist() if name.startswith(peer.kept)])
        unpacked.rename(peer.directory)


class Build:
    """The benchmark's targets in a build directory of their own, so that they are always optimised and never sanitised."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.products = directory / "tests" / "bench"
        if not (directory / "build.ninja").exists():
            subprocess.run(["meson", "setup", str(directory), str(ROOT)], check=True, stdout=subprocess.DEVNULL)
        print_progress(f"Building in {directory}")
        subprocess.run(["ninja", "-C", str(directory), "build.ninja"], check=True, stdout=subprocess.DEVNULL)
        if not (self.products / "paths.json").exists():
            raise SystemExit(f"The benchmark needs the CUDA toolkit and Check. Install them, and delete {directory}.")
        subprocess.run(["ninja", "--quiet", "-C", str(directory), "bench", "tests/cli/workload"], check=True)
        self.cuda_headers = Path(json.loads((self.products / "paths.json").read_text())["cuda_headers"])

    def own(self, label: str, module: str, name: str, **settings: str) -> Allocator:
        path = self.products / f"bench_{module}.so"
        return Allocator(label, self.products / "worker", path, name, tuple(settings.items()))

    def linked(self, label: str, module: str, name: str, **settings: str) -> Allocator:
        """Loaded with the worker, as a program's own code and its libraries are, and not by dlopen."""
        allocator = self.own(label, module, name, **settings)
        return allocator.varied(label, LD_PRELOAD=str(allocator.module))

    def with_hooks(self, allocator: Allocator) -> Allocator:
        """As under `vram run --preload`, with the mock's build of libvram in place of the installed one."""
        libraries = [
            *self.directory.glob("src/**/libvram_preload.so"),
            *self.directory.glob("tests/**/libvram_mock.so"),
        ]
        return allocator.varied(allocator.label, LD_PRELOAD=":".join(map(str, [*libraries, allocator.module])))

    def peers(self, fetch: bool) -> list[Allocator]:
        found = []
        for peer in PEERS:
            if peer.wheels and not peer.directory.exists():
                if not fetch:
                    print_progress(f"Without {peer.wheels[0]}: --peers installs it")
                    continue
                install(peer)
            if self.compile(peer):
                found += [self.own(label, peer.module, name) for name, label in peer.allocators.items()]
        return found

    def compile(self, peer: Peer) -> bool:
        source, module = SOURCES / "allocators" / f"{peer.module}.cpp", self.products / f"bench_{peer.module}.so"
        inputs = [source, Path(__file__), *SOURCES.glob("*.h")]
        if module.exists() and all(path.stat().st_mtime < module.stat().st_mtime for path in inputs):
            return True
        compiler = os.environ.get("CXX", "c++")
        command = [compiler, "-std=c++20", "-O3", "-DNDEBUG", "-fPIC", "-fno-plt", "-shared", f"-I{SOURCES}"]
        command += [f"-D{name}" for name in peer.defines]
        for directory in [
            *(peer.directory / path for path in peer.includes),
            self.cuda_headers / "cccl",
            self.cuda_headers,
        ]:
            command += ["-isystem", str(directory)]
        command += [str(source), "-o", str(module), "-Wl,--no-as-needed"]
        for library in peer.libraries:
            command += [str(peer.directory / library), f"-Wl,-rpath,{(peer.directory / library).parent}"]
        if shutil.which(compiler) and subprocess.run(command, check=False).returncode == 0:
            return True
        print_progress(f"Without {peer.module}: {compiler} cannot compile {source}")
        return False
