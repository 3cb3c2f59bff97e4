"""vram.use_in_torch() inside real PyTorch."""

import contextlib
import tempfile
import unittest
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import vram
from harness import (MIB, MOCK, allow_capture_invalidation, count_synchronizations, import_framework, isolated, main,
                     needs, on_mock, print_measurement, run_and_report, run_in_child, trim_until_graphs_are_destroyed)

torch = import_framework("torch")
models = import_framework("models")
import_framework("torch._dynamo")  # an optimizer would import it in every child


def allocate_mib(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8, device="cuda")


def create_filled(value):
    """By a copy, which the mock carries out, unlike a kernel."""
    return torch.full((4 * MIB,), value, dtype=torch.uint8).cuda()


def has_value(tensor, value):
    return bool((tensor.cpu() == value).all())


def delay_stream():
    """For about 0.2 s on a GPU, and on the mock until something waits."""
    torch.cuda._sleep(400_000_000)


def create_minimal_allocator(free):
    return torch.cuda.memory.CUDAPluggableAllocator(vram._library.load_library()._name, "vram_torch_alloc_or_throw", free)


def count_blocking_calls():
    stats = vram.stats()
    return stats["device_waits"] + stats["driver_frees"] + stats["stream_waits"] + count_synchronizations()


class Training(unittest.TestCase):
    def train(self, uses_adapter, **shape):
        if uses_adapter:
            vram.use_in_torch()
        step = models.create_training_step(**shape)
        losses = [step() for _ in range(3)]
        before = uses_adapter and count_blocking_calls()
        losses += [step() for _ in range(3)]
        if uses_adapter:
            self.assertEqual(count_blocking_calls() - before, 0)
            peaks = vram.stats()["peak_live_bytes"], vram.stats()["peak_reserved_bytes"]
        else:
            peaks = torch.cuda.memory_stats()["requested_bytes.all.peak"], torch.cuda.max_memory_reserved()
        return *peaks, [loss.item() for loss in losses]

    def compare(self, **shape):
        native_live, native_reserved, native_losses = run_in_child(lambda: self.train(False, **shape))
        live, reserved, losses = run_in_child(lambda: self.train(True, **shape))
        print_measurement(f"PyTorch {torch.__version__}: peak {live // MIB} MiB, reserved {reserved // MIB}; "
             f"its own allocator {native_live // MIB} and {native_reserved // MIB}")
        self.assertEqual(live, native_live)
        self.assertLessEqual(reserved, 1.1 * native_reserved)
        if not MOCK:
            self.assertLess(losses[-1], losses[0])
            torch.testing.assert_close(losses, native_losses, rtol=0.02, atol=0)

    def test_warm_step_never_synchronizes_and_reserves_what_pytorch_does(self):
        self.compare()

    @on_mock
    def test_warm_steps_of_other_model_sizes(self):
        self.compare(layers=12, width=768, tokens=1024, batch=4, words=50257, mixed=False)
        self.compare(layers=2, width=2048, tokens=128, batch=2)


class Streams(unittest.TestCase):
    def read_on_a_second_stream(self):
        """Does the second stream see the tensor's own data, though it is freed and its memory is requested at once?"""
        tensor, other, copy, side = create_filled(1), create_filled(2), create_filled(0), torch.cuda.Stream()
        delay_stream()  # loads the kernel, which waits for the GPU
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            delay_stream()
            copy.copy_(tensor)
        tensor.record_stream(side)
        address, before = tensor.data_ptr(), count_blocking_calls()
        del tensor
        later = [other.clone() for _ in range(32)]
        waited = count_blocking_calls() > before
        torch.cuda.synchronize()
        return {"intact": has_value(copy, 1), "reused": address in [each.data_ptr() for each in later], "waited": waited}

    @isolated()
    def test_a_recorded_tensor_is_not_reused_early(self):
        vram.use_in_torch()
        self.assertEqual(self.read_on_a_second_stream(), {"intact": True, "reused": False, "waited": False})
        allocate_mib(1)
        self.assertEqual(vram.stats()["live_bytes"], 0)

    def test_tensor_is_reused_early_without_the_record_stream_hook(self):
        def without_the_hook():
            torch.cuda.memory.change_current_allocator(create_minimal_allocator("vram_torch_free_async"))
            return self.read_on_a_second_stream()

        with self.assertRaises(BrokenProcessPool) if MOCK else contextlib.nullcontext():  # the mock aborts
            self.assertFalse(run_in_child(without_the_hook)["intact"])

    @isolated(VRAM_LIMIT="64M")
    def test_memory_that_waits_for_a_stream_is_not_out_of_memory(self):
        vram.use_in_torch()
        side = torch.cuda.Stream()
        for _ in range(4):
            tensor = allocate_mib(40)
            tensor[:MIB].copy_(tensor[MIB:2 * MIB])
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                delay_stream()
                tensor[:MIB].copy_(tensor[MIB:2 * MIB])
            tensor.record_stream(side)
            del tensor
        self.assertEqual(vram.stats()["failures"], 0)


class Limits(unittest.TestCase):
    @isolated(VRAM_LIMIT="256M")
    def test_out_of_memory_raises_and_the_program_continues(self):
        vram.use_in_torch()
        kept = allocate_mib(200)
        with self.assertRaisesRegex(torch.OutOfMemoryError, "^CUDA out of memory.*limit of 256 MiB"):
            allocate_mib(100)
        del kept
        self.assertNotEqual(allocate_mib(200).data_ptr(), 0)
        self.assertTrue(has_value(create_filled(3), 3))

    @isolated(VRAM_LIMIT="256M")
    def test_out_of_memory_in_backward_reaches_the_caller(self):
        vram.use_in_torch()
        weights = torch.empty(40 * MIB, device="cuda", requires_grad=True)
        with self.assertRaises(torch.OutOfMemoryError):
            weights.sum().backward()
        del weights
        self.assertEqual(vram.stats()["failures"], 1)

    @isolated()
    def test_request_larger_than_the_gpu_raises(self):
        vram.use_in_torch()
        with self.assertRaises(torch.OutOfMemoryError):
            allocate_mib(1 << 20)
        self.assertTrue(has_value(create_filled(3), 3))

    @isolated(VRAM_LIMIT="4096")
    def test_invalid_setting_is_not_an_out_of_memory_error(self):
        vram.use_in_torch()
        with self.assertRaisesRegex(RuntimeError, "VRAM_LIMIT.*no unit") as caught:
            allocate_mib(1)
        self.assertNotIsInstance(caught.exception, torch.OutOfMemoryError)

    @isolated()
    def test_memory_fraction_limits_and_a_late_change_raises(self):
        vram.use_in_torch()
        torch.cuda.set_per_process_memory_fraction(0.01)
        with self.assertRaises(torch.OutOfMemoryError):
            allocate_mib(torch.cuda.get_device_properties(0).total_memory // 50 // MIB)
        with self.assertRaisesRegex(RuntimeError, "libvram"):
            torch.cuda.set_per_process_memory_fraction(0.5)

    @isolated()
    def test_empty_cache_releases_memory(self):
        vram.use_in_torch()
        tensor, side = allocate_mib(512), torch.cuda.Stream()
        with torch.cuda.stream(side):
            delay_stream()
        tensor.record_stream(side)
        del tensor
        allocate_mib(512)
        self.assertGreaterEqual(vram.stats()["reserved_bytes"], 512 * MIB)
        torch.cuda.empty_cache()
        self.assertEqual(vram.stats()["reserved_bytes"], 0)

    @on_mock
    @isolated(MOCK_GPUS="2x8G")
    def test_each_gpu_has_its_pool(self):
        vram.use_in_torch()
        tensors = [torch.empty(size, dtype=torch.uint8, device=size - 1) for size in (1, 2)]
        self.assertEqual([vram.stats(gpu)["live_bytes"] for gpu in (0, 1)], [1, 2])
        self.assertTrue(has_value(create_filled(3).to(1), 3))
        tensors.clear()
        torch.cuda.empty_cache()
        self.assertEqual([vram.stats(gpu)["reserved_bytes"] for gpu in (0, 1)], [0, 0])


class Graphs(unittest.TestCase):
    @isolated()
    def test_replay_retains_its_temporaries_and_overwrites_no_other_tensor(self):
        vram.use_in_torch()
        graph, source, side = torch.cuda.CUDAGraph(), create_filled(1), torch.cuda.Stream()
        with torch.cuda.graph(graph):
            temporary = source.clone().clone().clone()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                result = temporary.clone()
            temporary.record_stream(side)
            del temporary
            source.clone().copy_(source)
            torch.cuda.current_stream().wait_stream(side)
        for value in (5, 6):
            others = [create_filled(9) for _ in range(8)]
            source.copy_(create_filled(value))
            graph.replay()
            self.assertTrue(has_value(result, value))
            self.assertTrue(all(has_value(other, 9) for other in others))
            torch.cuda.empty_cache()

    def test_only_graphs_of_one_pool_share_their_temporaries(self):
        def capture_four_graphs(shares_pool):
            vram.use_in_torch()
            source, graphs, results = create_filled(1), [torch.cuda.CUDAGraph() for _ in range(4)], []
            for graph in graphs:
                with torch.cuda.graph(graph, pool=graphs[0].pool() if shares_pool and results else None):
                    temporary = allocate_mib(100)[:source.numel()].copy_(source)
                    results.append(temporary.clone())
                    del temporary
            reserved_bytes = vram.stats()["reserved_bytes"]
            del graphs[0], graph  # the others still need the shared memory
            vram.trim()
            others = [create_filled(9) for _ in range(32)]
            source.copy_(create_filled(5))
            for graph in graphs:
                graph.replay()
            self.assertTrue(all(has_value(result, 5) for result in results[1:]))
            self.assertTrue(all(has_value(other, 9) for other in others))
            return reserved_bytes

        self.assertLess(run_in_child(lambda: capture_four_graphs(True)), 300 * MIB)
        self.assertGreater(run_in_child(lambda: capture_four_graphs(False)), 400 * MIB)

    @isolated()
    def test_a_whole_training_step(self):
        vram.use_in_torch()
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        step = models.create_training_step(layers=2, capturable=True)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            first = [step() for _ in range(3)][-1]
        eager = vram.stats()["peak_reserved_bytes"]
        with torch.cuda.graph(graph):
            loss = step()
        for _ in range(10):
            graph.replay()
        self.assertLessEqual(vram.stats()["peak_reserved_bytes"], 1.25 * eager)
        if not MOCK:
            self.assertLess(loss.item(), first.item())

    @isolated()
    def test_forward_and_backward_as_two_graphs(self):
        vram.use_in_torch()
        layers = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh(), torch.nn.Linear(256, 256)).cuda()
        inputs = torch.randn(64, 256, device="cuda")
        expected = torch.autograd.grad(layers(inputs).sum(), layers[0].weight)[0]
        graphed = torch.cuda.make_graphed_callables(layers, (inputs,))
        others = [create_filled(9) for _ in range(8)]
        graphed(inputs).sum().backward()
        self.assertTrue(all(has_value(other, 9) for other in others))
        if not MOCK:
            torch.testing.assert_close(layers[0].weight.grad, expected)

    @isolated(VRAM_LIMIT="256M")
    def test_out_of_memory_does_not_invalidate_a_capture(self):
        vram.use_in_torch()
        graph, source = torch.cuda.CUDAGraph(), create_filled(1)
        with torch.cuda.graph(graph):
            with self.assertRaises(torch.OutOfMemoryError):
                allocate_mib(300)
            result = source.clone()
        graph.replay()
        self.assertTrue(has_value(result, 1))

    @isolated(VRAM_LIMIT="256M")
    def test_destroyed_and_invalidated_graphs_retain_no_memory(self):
        vram.use_in_torch()
        source = create_filled(1)
        with torch.cuda.stream(torch.cuda.Stream()):
            for count in range(1000):
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin()
                result = source.clone().clone()
                if count % 10 == 5:
                    with allow_capture_invalidation(), self.assertRaises(RuntimeError):
                        torch.cuda.current_stream().synchronize()
                    self.assertRaises(RuntimeError, graph.capture_end)
                else:
                    graph.capture_end()
                    graph.replay()
        torch.cuda.synchronize()
        self.assertTrue(has_value(result, 1))
        del graph, source, result
        self.assertEqual(trim_until_graphs_are_destroyed(), 0)


class Integration(unittest.TestCase):
    @isolated()
    def test_late_installation_raises(self):
        allocate_mib(1)
        with self.assertRaisesRegex(RuntimeError, "too late"):
            vram.use_in_torch()

    @isolated()
    def test_installation_is_idempotent_and_allows_a_fork(self):
        vram.use_in_torch()
        vram.use_in_torch()
        with vram.tag("early"):
            vram.mark("start")
        self.assertTrue(run_in_child(lambda: has_value(create_filled(3), 3) and vram.stats()["allocations"] == 1))

    @isolated()
    def test_unsupported_features_raise(self):
        vram.use_in_torch()
        storage = allocate_mib(1).untyped_storage()
        for unsupported in (torch.cuda.memory_snapshot, storage._share_cuda_):
            self.assertRaisesRegex(RuntimeError, "CUDAPluggableAllocator", unsupported)

    def test_memory_statistics_and_empty_cache_work_in_both_modules(self):
        def check_module(module):
            vram.use_in_torch()
            self.assertEqual(module.memory_allocated(0), 0)
            tensors = [allocate_mib(100), allocate_mib(200)]
            tensors.pop()
            self.assertEqual((module.memory_allocated(), module.max_memory_allocated()), (100 * MIB, 300 * MIB))
            self.assertEqual(module.memory_reserved(), vram.stats()["reserved_bytes"])
            module.reset_peak_memory_stats()
            module.reset_accumulated_memory_stats()
            self.assertEqual(module.max_memory_allocated(), 100 * MIB)
            self.assertRegex(torch.cuda.memory_summary(), r"Allocated memory +\| 102400 KiB")
            tensors.pop()
            module.empty_cache()
            self.assertEqual(module.memory_reserved(), 0)

        run_in_child(lambda: check_module(torch.cuda))
        if hasattr(getattr(torch, "accelerator", None), "memory_allocated"):
            run_in_child(lambda: check_module(torch.accelerator))

    @needs("transformers")
    @needs("accelerate")
    @isolated()
    def test_from_pretrained_with_a_device_map(self):
        vram.use_in_torch()
        transformers = import_framework("transformers")
        config = transformers.LlamaConfig(vocab_size=100, hidden_size=64, intermediate_size=128, num_hidden_layers=1,
                                          num_attention_heads=2)
        with tempfile.TemporaryDirectory() as directory:
            transformers.LlamaForCausalLM(config).save_pretrained(directory)
            for device_map in ("cuda", "auto"):
                model = transformers.LlamaForCausalLM.from_pretrained(directory, device_map=device_map)
                self.assertEqual(model.device.type, "cuda")
                self.assertGreaterEqual(vram.stats()["live_bytes"], 4 * model.num_parameters())

    @needs("pytorch_lightning")
    @isolated()
    def test_lightning_monitors_the_device(self):
        vram.use_in_torch()
        lightning = import_framework("pytorch_lightning")

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(256, 256)

            def training_step(self, batch):
                return self.layer(batch).sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        with tempfile.TemporaryDirectory() as directory:
            logger = lightning.loggers.CSVLogger(directory)
            trainer = lightning.Trainer(accelerator="cuda", devices=1, max_epochs=1, log_every_n_steps=1, logger=logger,
                                        callbacks=[lightning.callbacks.DeviceStatsMonitor()], enable_checkpointing=False,
                                        enable_progress_bar=False, enable_model_summary=False)
            trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(2, 256)))
            self.assertIn("allocated_bytes.all.peak", Path(logger.log_dir, "metrics.csv").read_text())

    @isolated()
    def test_placement_selects_a_partition(self):
        vram.set_partitions(0, {"model": 64 * MIB, "data": 64 * MIB})
        vram.use_in_torch()
        tensors = [allocate_mib(1)]
        with vram.device("data"):
            tensors.append(allocate_mib(2))
        self.assertEqual([vram.stats(name)["live_bytes"] for name in ("model", "data")], [MIB, 2 * MIB])

    @isolated()
    def test_two_hooks_are_safe_without_record_stream(self):
        torch.cuda.memory.change_current_allocator(create_minimal_allocator("vram_torch_free"))
        self.assertTrue(Streams().read_on_a_second_stream()["intact"])

    @on_mock
    @isolated()
    def test_cupy_shares_the_pool(self):
        vram.use_in_torch()
        vram.use_in_cupy()
        tensors = [allocate_mib(1), torch.from_dlpack(import_framework("cupy").empty(MIB, "uint8"))]
        self.assertEqual(vram.stats()["live_bytes"], 2 * MIB)
        tensors.clear()
        self.assertEqual(vram.stats()["live_bytes"], 0)

    @isolated(VRAM_LIMIT="256M")
    def test_hooks_serve_a_mem_pool(self):
        hooks = create_minimal_allocator("vram_torch_free")
        pool = torch.cuda.MemPool(hooks.allocator())
        with torch.cuda.use_mem_pool(pool):
            with self.assertRaises(torch.OutOfMemoryError):
                allocate_mib(300)
            self.assertEqual(allocate_mib(100).nbytes, vram.stats()["live_bytes"])
        del pool  # before its hooks

    def test_tags_and_marks_reach_the_report(self):
        output, device = run_and_report("""
            import torch, vram
            vram.use_in_torch()
            with vram.tag("weights; \\"all\\""):
                weights = torch.empty(1 << 20, device="cuda", requires_grad=True)
            kept = []
            for step in range(8):
                vram.mark("step")
                with vram.tag("backward"):
                    kept.append(torch.autograd.grad(weights.sin().sum(), weights))
            weights.record_stream(torch.cuda.Stream())
            """)
        at_peak = {owner["tag"]: owner["bytes"] for owner in device["at_peak"]["owners"]}
        self.assertEqual(at_peak['weights; "all"'], 4 * MIB)
        self.assertEqual(set(at_peak), {'weights; "all"', "backward"})
        self.assertEqual([(owner["tag"], owner["bytes_per_step"]) for owner in device["growth"]["owners"]],
                         [("backward", 4 * MIB)])
        self.assertEqual({Path(owner["site"]).name for owner in device["at_peak"]["owners"]},
                         {"program.py:4", "program.py:9"})
        self.assertEqual((device["marks"], device["live_at_end_bytes"]), (8, 0))
        self.assertEqual(output, "")


if __name__ == "__main__":
    main()
