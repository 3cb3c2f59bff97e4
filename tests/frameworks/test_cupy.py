"""vram.use_in_cupy() inside real CuPy."""

import gc
import pickle
import threading
import unittest

import vram
from harness import (MIB, count_synchronizations, import_framework, isolated, main, on_gpu, run_and_report, run_in_child,
                     trim_until_graphs_are_destroyed)

cupy = import_framework("cupy")


def allocate_mib(mebibytes):
    return cupy.empty(mebibytes * MIB, "uint8")


def fill_array(array, value):
    """With no kernel, which the mock could not compile. It runs on the current stream."""
    array.data.memset_async(value, array.nbytes)
    return array


def has_value(array, value):
    cupy.cuda.Device().synchronize()
    return bool((array.get() == value).all())


class Streams(unittest.TestCase):
    @isolated()
    def test_stream_reuses_its_own_memory_without_synchronizing(self):
        vram.use_in_cupy()
        for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream.ptds, cupy.cuda.Stream(non_blocking=True)):
            with stream:
                first = fill_array(allocate_mib(8), 1).data.ptr
                before = count_synchronizations()
                self.assertEqual({fill_array(allocate_mib(8), 1).data.ptr for _ in range(20)}, {first})
            self.assertEqual((count_synchronizations() - before, vram.stats()["device_waits"]), (0, 0))

    @isolated(VRAM_LIMIT="64M")
    def test_an_array_is_freed_on_the_stream_that_made_it(self):
        vram.use_in_cupy()
        with cupy.cuda.Stream(non_blocking=True):
            array = fill_array(allocate_mib(64), 1)
        gc.collect()  # nothing of the program's holds that stream
        with cupy.cuda.Stream(non_blocking=True):
            del array
            self.assertTrue(has_value(fill_array(allocate_mib(64), 2), 2))

    @isolated(VRAM_LIMIT="64M")
    def test_another_thread_may_drop_an_array_of_a_per_thread_stream(self):
        vram.use_in_cupy()
        arrays = []

        def work():
            with cupy.cuda.Stream.ptds:
                arrays.append(fill_array(allocate_mib(64), 1))

        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        with cupy.cuda.Stream.ptds:
            arrays.clear()
            self.assertTrue(has_value(fill_array(allocate_mib(64), 2), 2))

    def test_stream_zero_is_the_per_thread_stream_if_cupy_is_set_so(self):
        output, _ = run_and_report("""
            import os, threading
            os.environ["CUPY_CUDA_PER_THREAD_DEFAULT_STREAM"] = "1"
            import cupy, vram
            vram.use_in_cupy()
            addresses = []

            def write_temporary():
                with cupy.cuda.Stream.null:
                    memory = cupy.cuda.alloc(4 << 20)
                    memory.memset_async(1, 4 << 20)
                    addresses.append(memory.ptr)

            write_temporary()
            write_temporary()
            thread = threading.Thread(target=write_temporary)
            thread.start()
            thread.join()
            print([address == addresses[0] for address in addresses])
            """)
        self.assertEqual(output, "[True, True, False]\n")

    @on_gpu
    @isolated()
    def test_matrix_product_is_correct(self):
        vram.use_in_cupy()
        ones = cupy.ones((256, 256))
        self.assertEqual(float((ones @ ones).sum()), 256**3)
        self.assertEqual(vram.stats()["live_bytes"], ones.nbytes)


class Limits(unittest.TestCase):
    @isolated()
    def test_invalid_sizes_raise_and_leave_nothing_allocated(self):
        vram.use_in_cupy()
        self.assertRaises(OverflowError, cupy.cuda.alloc, -1)
        self.assertRaises(TypeError, cupy.cuda.alloc, "1")
        self.assertEqual((cupy.empty(0).data.ptr, vram.stats()["allocations"]), (0, 0))

    @isolated(VRAM_LIMIT="256M")
    def test_out_of_memory_raises_and_the_program_continues(self):
        vram.use_in_cupy()
        kept = allocate_mib(200)
        with self.assertRaisesRegex(cupy.cuda.memory.OutOfMemoryError, "limit of 256 MiB") as caught:
            allocate_mib(100)
        self.assertIsInstance(pickle.loads(pickle.dumps(caught.exception)), MemoryError)
        del kept
        self.assertTrue(has_value(fill_array(allocate_mib(200), 3), 3))

    def test_garbage_is_collected_before_a_failure_is_reported(self):
        output, device = run_and_report("""
            import gc, os, cupy, vram
            os.environ["VRAM_LIMIT"] = "256M"
            gc.disable()
            for _ in range(3):
                vram.use_in_cupy()  # again, while the garbage of the call before is there
                cycle = [cupy.empty(200 << 20, "uint8")]
                cycle.append(cycle)
                del cycle
            """)
        self.assertEqual((output, [failure["quiet"] for failure in device["failures"]]), ("", [True, True]))

    @isolated(VRAM_FAIL_AT="2")
    def test_an_injected_failure_is_not_tried_again(self):
        vram.use_in_cupy()
        allocate_mib(1)
        self.assertRaisesRegex(cupy.cuda.memory.OutOfMemoryError, "VRAM_FAIL_AT", allocate_mib, 1)

    @isolated()
    def test_trim_releases_memory(self):
        vram.use_in_cupy()
        device = fill_array(allocate_mib(100), 1).device
        self.assertGreaterEqual(vram.stats(device)["reserved_bytes"], 100 * MIB)
        vram.trim()
        self.assertEqual(vram.stats()["reserved_bytes"], 0)


class Graphs(unittest.TestCase):
    @isolated()
    def test_replay_retains_its_temporaries_and_overwrites_no_other_array(self):
        def copy_of(array):
            copy = cupy.empty_like(array)
            copy.data.copy_from_device_async(array.data, array.nbytes)
            return copy

        vram.use_in_cupy()
        with cupy.cuda.Stream() as stream:
            source = allocate_mib(4)
            stream.begin_capture()
            result = copy_of(copy_of(copy_of(source)))
            graph = stream.end_capture()
            others = [fill_array(allocate_mib(4), 9) for _ in range(8)]
            fill_array(source, 5)
            graph.launch()
        self.assertTrue(has_value(result, 5))
        self.assertTrue(all(has_value(other, 9) for other in others))
        del graph, source, result, others
        self.assertEqual(trim_until_graphs_are_destroyed(), 0)


class Integration(unittest.TestCase):
    @isolated()
    def test_late_installation_raises(self):
        kept = allocate_mib(1)
        with self.assertRaisesRegex(RuntimeError, "too late"):
            vram.use_in_cupy()
        del kept
        vram.use_in_cupy()
        self.assertEqual(cupy.get_default_memory_pool().total_bytes(), 0)

    @isolated()
    def test_installation_is_idempotent_and_allows_a_fork(self):
        vram.use_in_cupy()
        vram.use_in_cupy()
        self.assertTrue(run_in_child(lambda: has_value(fill_array(allocate_mib(1), 3), 3) and vram.stats()["allocations"] == 1))

    def test_lines_tags_and_marks_reach_the_report(self):
        output, device = run_and_report("""
            import cupy, vram
            vram.use_in_cupy()
            with vram.tag("grid"):
                grid = cupy.empty(1 << 20)
            kept = []
            for step in range(8):
                vram.mark("step")
                kept.append(cupy.empty_like(grid))
            """)
        self.assertEqual([owner["name"].rpartition("/")[2] for owner in device["at_peak"]["owners"]],
                         ["program.py:8", "program.py:4 [grid]"])
        self.assertEqual((device["growth"]["mark"], device["growth"]["bytes_per_step"]), ("step", 8 * MIB))
        self.assertEqual(output, "")


if __name__ == "__main__":
    main()
