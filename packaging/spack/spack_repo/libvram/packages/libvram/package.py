"""The Spack recipe. It builds the git checkout that contains it."""

from pathlib import Path

from spack.package import depends_on, license, variant, version  # type: ignore
from spack_repo.builtin.build_systems.meson import MesonPackage  # type: ignore


class Libvram(MesonPackage):
    """A pooled, tracing GPU memory allocator, and a tool that reports on its logs."""

    git = Path(__file__).resolve().parents[6].as_uri()

    license("MIT")
    version("0.2.0", branch="main")

    variant("cuda", default=True, description="Real GPUs; without it there are only simulated ones")
    variant("tool", default=True, description="The vram command")

    depends_on("c", type="build")
    depends_on("meson@1:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("uthash", type=("build", "link"))
    depends_on("cuda@12:", when="+cuda")
    depends_on("elfutils", when="+tool")
    depends_on("json-c", when="+tool")
    depends_on("zlib-api", when="+tool")

    def meson_args(self) -> list[str]:
        arguments = ["-Dtests=disabled"]
        for feature in ("cuda", "tool"):
            arguments.append(f"-D{feature}={'enabled' if self.spec.satisfies('+' + feature) else 'disabled'}")
        if self.spec.satisfies("+cuda"):
            arguments.append(f"-Dtoolkit={self.spec['cuda'].prefix}")
        return arguments
