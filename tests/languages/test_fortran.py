"""The Fortran module, on a simulated GPU."""

import re

from programs import INCLUDE, LINK_SHARED, SOURCE, TOOL, ProgramTest, line_of, main, needs, unsanitized


@needs("gfortran")
@unsanitized
class Fortran(ProgramTest):
    def build(self, *arguments):
        self.call("gfortran", "-g", "-std=f2008", "-Wall", "-Wextra", "-Werror", INCLUDE, SOURCE / "include/vram.f90",
                  *arguments, *LINK_SHARED)

    def test_the_example(self):
        example = SOURCE / "examples/fortran.f90"
        self.build(example)
        output = self.trace("./a.out", VRAM_SIMULATE="on")
        self.assertIn("3 allocations, with a peak of 480000 bytes", output)
        self.assertRegex(output, "-5.*negative")
        self.assertIn("Matrix<double> (Rows = 300, Cols = 200)", (self.directory / "run.log").read_text())
        self.assertIn(line_of(example, "vram_malloc_matrix(field"), self.call(TOOL, "report", "run.log"))

    def test_both_kinds_of_integer(self):
        self.build(SOURCE / "tests/languages/integer_kinds.f90")
        self.assertIn("all rejected", self.trace("./a.out", VRAM_SIMULATE="on"))
        shapes = re.findall(r"Matrix<(\w+)> \(Rows = (\d+), Cols = (\d+)\)", (self.directory / "run.log").read_text())
        self.assertEqual([" ".join(shape) for shape in shapes], [
            "char 1 7", "char 1 5000000000", "float 2 3", "int64 4 5", "complex_double 6 7", "double 40000 30000",
            "char 1 8", "char 1 9", "char 1 10", "char 1 11", "char 1 12", "char 1 13"])

    def test_directives_use_pooled_blocks(self):
        """With no offload compiler the regions run on the host, where a simulated GPU's memory is."""
        for flag in ("-fopenacc", "-fopenmp"):
            self.build(flag, "-Wno-uninitialized", SOURCE / "examples/offload.f90")  # GCC warns of its own reductions
            self.assertIn("sum = 1001000", self.trace("./a.out", VRAM_SIMULATE="on"))
            self.assertEqual(self.first_device()["allocations"], 3)

    def test_the_module_agrees_with_the_header(self):
        header, module = ((SOURCE / "include" / name).read_text() for name in ("vram.h", "vram.f90"))
        constants = r"\bVRAM_\w+ = \d+"
        self.assertLessEqual(set(re.findall(constants, module)), set(re.findall(constants, header)))
        self.assertEqual(re.findall(r"VRAM_ERR_\w+ =", module), re.findall(r"VRAM_ERR_\w+ =", header))
        in_c = re.findall(r"^    \w+ (\w+);", header.split("struct vram_stats {")[1].split("}")[0], re.M)
        in_fortran = re.findall(r":: (.*)", module.split(":: vram_stats")[1].split("end type")[0])
        self.assertEqual(", ".join(in_fortran), ", ".join(in_c))


if __name__ == "__main__":
    main()
