"""Outside the checkout, a program builds, runs traced and is reported on by the installed tool, in each way."""

import os
import shutil

from programs import SOURCE, TOOLKIT, InstalledTest, line_of, main, needs, needs_cuda, unsanitized

PROGRAM = SOURCE / "tests/install/user.c"
FAST_BUILD = ["--buildtype=plain", f"-Dtoolkit={TOOLKIT}" if TOOLKIT else "-Dcuda=disabled"]


@unsanitized
class Install(InstalledTest):
    def check(self, program="./a.out", **settings):
        self.trace(program, VRAM_SIMULATE="on", **settings)
        self.assertEqual(self.first_device(self.tool)["peak_live_bytes"], 650 * 8124 * 4)
        self.assertIn(line_of(PROGRAM, "vram_malloc_matrix"), self.call(self.tool, "report", "run.log"))

    def make_repository(self):
        """The source as it is now, committed or not."""
        repository = self.directory / "libvram"
        ignored = shutil.ignore_patterns(".git", "__pycache__")
        shutil.copytree(SOURCE, repository, ignore=lambda directory, names: names if "meson-private" in names
                        else ignored(directory, names))
        git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        self.call(*git, "init")
        self.call(*git, "add", ".")
        self.call(*git, "commit", "--no-gpg-sign", "--no-verify", "-m", "All")
        return repository

    def test_what_is_installed(self):
        names = {path.name for path in self.prefix.rglob("*")}
        self.assertLessEqual({"libvram.so", "libvram.so.0", "vram.h", "vram.hpp", "vram_cuda.h", "vram_adapters.h",
                              "vram.f90", "vram.1"}, names)
        for flag in self.pkg_config("--static", "vram-wrap" if TOOLKIT else "vram"):
            self.assertFalse(flag.startswith(("-pthread", "-Wl,")), "nvcc rejects it")

    def test_pkg_config_shared(self):
        self.call("cc", PROGRAM, *self.pkg_config("vram"))
        self.assertIn("libvram.so.0", self.call("readelf", "-d", "a.out"))
        self.check(LD_LIBRARY_PATH=self.libdir)

    def test_pkg_config_static(self):
        self.call("cc", PROGRAM, "-l:libvram.a", "-Wl,--as-needed", *self.pkg_config("--static", "vram"))
        self.assertNotIn("libvram", self.call("readelf", "-d", "a.out"))
        self.check()

    @needs(f"{TOOLKIT}/bin/nvcc")
    def test_the_toolkit_is_found_through_a_link_to_nvcc_or_a_script(self):
        for kind in ("link", "script", "script-beside-other-headers"):
            nvcc = self.directory / kind / "bin/nvcc"
            nvcc.parent.mkdir(parents=True)
            if kind == "link":
                nvcc.symlink_to(f"{TOOLKIT}/bin/nvcc")
            else:
                nvcc.write_text(f'#!/bin/sh\nexec {TOOLKIT}/bin/nvcc "$@"\n')
                nvcc.chmod(0o755)
            if kind.endswith("headers"):
                (self.directory / kind / "include").mkdir()
                (self.directory / kind / "include/cuda_runtime_api.h").touch()
            self.call("meson", "setup", f"{kind}/build", SOURCE, "-Dtests=disabled", "-Dtool=disabled",
                      PATH=f"{nvcc.parent}:{os.environ['PATH']}")
            found = (self.directory / kind / "build/packaging/toolkit.txt").read_text().strip()
            self.assertTrue(found and os.path.samefile(found, TOOLKIT), f"{kind}: {found}")

    @needs("cmake")
    def test_cmake(self):
        self.build_with_cmake(f"""
            project(user C)
            find_package(vram 99.0 QUIET)
            if(vram_FOUND)
              message(FATAL_ERROR "The version was not checked")
            endif()
            find_package(vram 0.1 REQUIRED)
            add_executable(a.out {PROGRAM})
            target_link_libraries(a.out vram::vram)""")
        self.check()

    @needs("cmake")
    @needs("git")
    def test_cmake_fetches_and_builds_a_git_url(self):
        self.build_with_cmake(f"""
            project(user C)
            include(FetchContent)
            set(VRAM_MESON_OPTIONS {" ".join(FAST_BUILD)} -Dtool=disabled CACHE STRING "")
            FetchContent_Declare(vram GIT_REPOSITORY {self.make_repository().as_uri()} GIT_TAG HEAD)
            FetchContent_MakeAvailable(vram)
            add_executable(a.out {PROGRAM})
            target_link_libraries(a.out vram::vram)""")
        self.assertIn("_deps/vram-build/prefix/lib", self.call("ldd", "a.out"))
        self.check()

    @needs("dh")
    @needs_cuda
    def test_the_debian_package(self):
        self.call(SOURCE / "packaging/build-deb", ".", MESON_OPTIONS=" ".join(FAST_BUILD),
                  DEB_BUILD_OPTIONS="noopt nostrip")
        version = self.call(self.tool, "--version").split()[1]
        [package] = self.directory.glob(f"libvram_{version}_*.deb")
        self.assertIn("libjson-c", self.call("dpkg-deb", "--field", package, "Depends"))
        self.call("dpkg-deb", "--extract", package, "package")
        self.use_installation(self.directory / "package")
        self.call("cc", PROGRAM, *self.pkg_config("vram"))
        self.check(LD_LIBRARY_PATH=self.libdir)

    @needs("git")
    def test_a_meson_subproject_from_a_git_url(self):
        (self.directory / "subprojects").mkdir()
        (self.directory / "subprojects/vram.wrap").write_text(
            f"[wrap-git]\nurl = {self.make_repository().as_uri()}\nrevision = head\n"
            "[provide]\ndependency_names = vram, vram-wrap\n")
        shutil.copy(PROGRAM, self.directory)
        (self.directory / "meson.build").write_text(
            "project('user', 'c')\nexecutable('user', 'user.c', dependencies: dependency('vram'))\n")
        self.call("meson", "setup", "build", "--force-fallback-for=vram", FAST_BUILD[0], "-Dvram:" + FAST_BUILD[1][2:])
        self.call("ninja", "-C", "build", "user")
        self.check("build/user")

    @needs("git")
    def test_an_install_from_the_tarball(self):
        self.call("meson", "setup", "dist", self.make_repository(), "-Dtests=disabled", "-Dcuda=disabled")
        self.call("meson", "dist", "-C", "dist", "--no-tests", "--formats", "gztar")
        [tarball] = self.directory.glob("dist/meson-dist/*.tar.gz")
        shutil.unpack_archive(tarball, self.directory / "unpacked")
        [source] = (self.directory / "unpacked").iterdir()
        self.call("meson", "setup", "build", source, "-Dtests=disabled", "--libdir=lib64", *FAST_BUILD)
        self.call("ninja", "-C", "build")
        self.install("build")
        self.call("cc", PROGRAM, *self.pkg_config("vram"))
        self.check(LD_LIBRARY_PATH=self.libdir)


if __name__ == "__main__":
    main()
