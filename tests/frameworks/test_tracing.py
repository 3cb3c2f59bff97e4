"""Unmodified programs in real frameworks, under `vram run -- python`."""

import os
import re
import signal
from pathlib import Path

from harness import MIB, MOCK, CommandTest, main, needs, on_gpu, on_mock, print_measurement

PROGRAMS = Path(__file__).resolve().with_name("programs")
TRAIN_MLP = PROGRAMS / "train_mlp.py"


class TracingTest(CommandTest):
    def assert_fit_is_accurate(self, framework, script, *arguments):
        """Compares `vram fit` on run.log with a search that runs the program itself."""
        fit = self.read_json("fit")
        self.assertNotIn("--pool", " ".join(fit["notes"]))
        output = self.run_command(self.tool, "run", "--trace", "0", "--", self.python, PROGRAMS / "find_smallest_limit.py",
                                  framework, script, *arguments, status=2)  # there is no log
        smallest_bytes = int(re.search(r"smallest limit: (\d+)", output)[1]) * MIB
        print_measurement(f"{framework} {Path(script).name} {' '.join(arguments)}: fit gives "
                          f"{fit['smallest_limit_bytes'] // MIB} and {fit['safe_limit_bytes'] // MIB} MiB, "
                          f"the search {smallest_bytes // MIB}")
        for key in ("smallest_limit_bytes", "safe_limit_bytes"):
            self.assertAlmostEqual(fit[key], smallest_bytes, delta=smallest_bytes / 10)
        return fit["safe_limit_bytes"]


@needs("torch")
class TorchLeaks(TracingTest):
    def test_one_command_names_the_line_and_every_command_reads_the_log(self):
        output = self.trace_program(TRAIN_MLP, "leaking")
        site = self.find_line("validation_loss = ", TRAIN_MLP)
        self.assertRegex(" ".join(output.split()), rf"\+40\.0 MiB per step.*{Path(site).name}")
        self.assert_leak(site, 40 * MIB)
        self.run_command(self.tool, "report", "run.log", "--html", "page.html")
        self.assertIn(Path(site).name, (self.directory / "page.html").read_text())
        self.assertIn(Path(site).name, self.run_command(self.tool, "watch", "--once", "run.log"))

        (self.directory / "run.log").rename(self.directory / "leaking.log")
        self.trace_program(TRAIN_MLP, "healthy")
        self.run_command(self.tool, "check", "run.log", "--no-leaks", "--max-growth", "0")
        self.assertIn(Path(site).name, self.run_command(self.tool, "diff", "run.log", "leaking.log"))

    def test_varying_batches_pass_and_run_under_the_limit_from_fit(self):
        self.trace_program(TRAIN_MLP, "variable")
        self.run_command(self.tool, "check", "run.log")
        limit_bytes = self.assert_fit_is_accurate("torch._dynamo", TRAIN_MLP, "variable")
        output = self.trace_program(TRAIN_MLP, "variable", flags=("--limit", f"{limit_bytes}B"))
        self.assertIn("Quiet = 1", (self.directory / "run.log").read_text())  # PyTorch had to release its cache
        self.assertNotIn("out of memory", output.lower())
        self.run_command(self.tool, "check", "run.log")

    def test_two_optimizers_an_explicit_gradient_and_a_snapshot(self):
        self.trace_program("""
            import torch
            torch.cuda.memory._record_memory_history(stacks="python")
            weights = [torch.ones(MIB, device="cuda", requires_grad=True) for _ in range(2)]
            optimizers, gradients = [torch.optim.SGD([tensor]) for tensor in weights], []
            for step in range(12):
                for tensor, optimizer in zip(weights, optimizers):
                    optimizer.zero_grad()
                    tensor.sin().backward(tensor.detach())
                    optimizer.step()
                gradients.append(weights[0].grad)
            torch.cuda.memory._dump_snapshot("memory.pickle")
        """)
        self.assert_leak(self.find_line(".backward("), 4 * MIB)
        self.assertEqual(self.read_devices()["gpu:0"]["growth"]["steps"], 11)
        self.assertIn("memory.pickle: it is left out", self.run_command(self.tool, "report", "."))

    @needs("transformers")
    def test_transformers_outputs_that_are_kept(self):
        self.trace_program("""
            import torch
            from transformers import LlamaConfig, LlamaForCausalLM
            config = LlamaConfig(vocab_size=8192, hidden_size=256, intermediate_size=512, num_hidden_layers=2,
                                 num_attention_heads=4, attn_implementation="eager", use_cache=False)
            model = LlamaForCausalLM(config).cuda()
            optimizer = torch.optim.AdamW(model.parameters())
            tokens = torch.ones(4, 128, dtype=torch.long).cuda()
            predictions = []
            for step in range(12):
                model(tokens).logits.mean().backward()
                optimizer.step()
                optimizer.zero_grad()
                with torch.no_grad():
                    predictions.append(model(tokens).logits)
        """)
        self.assert_leak(self.find_line("predictions.append"), 16 * MIB)

    @on_mock
    def test_only_the_leaking_rank_of_torchrun_is_reported(self):
        self.trace_program("""
            import os, torch
            rank = int(os.environ["LOCAL_RANK"])
            weights = torch.ones(MIB, device=f"cuda:{rank}", requires_grad=True)
            optimizer, gradients = torch.optim.SGD([weights]), []
            for step in range(12):
                weights.sin().sum().backward()
                optimizer.step()
                gradients.append(weights.grad if rank == 1 else None)
                optimizer.zero_grad()
        """, launcher=("-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2"), MOCK_GPUS="2x8G")
        devices = {device["device"]: device for device in self.read_json("report")["devices"] if device["allocations"]}
        self.assert_leak(self.find_line("backward()"), 4 * MIB, devices["gpu:1"])
        self.assertEqual(devices["gpu:0"]["growth"]["bytes_per_step"], 0)


@needs("torch")
class TorchAccounting(TracingTest):
    PROGRAM = """
        import os, signal, torch
        torch.cuda.memory._record_memory_history(stacks="python")
        model = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048) for _ in range(4)]).cuda()
        for step in range(4):
            model(torch.zeros(4096, 2048, device="cuda")).sum().backward()
        try:
            torch.empty(2048 * MIB, dtype=torch.uint8, device="cuda")
        except torch.OutOfMemoryError:
            print("PyTorch ran out of", torch.cuda.mem_get_info()[1] // MIB)
        torch.cuda.empty_cache()
        history = [entry for entry in torch.cuda.memory._snapshot()["device_traces"][0] if entry["action"] == "alloc"]
        print("counters", torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated(), len(history),
              torch.cuda.memory_reserved(), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """

    def check_counters(self, *flags, **settings):
        """The log survives the signal, and agrees with PyTorch's counters and with the program's own history."""
        output = self.trace_program(self.PROGRAM, flags=flags, status=128 + signal.SIGKILL, **settings)
        *expected, reserved_bytes = map(int, re.search("^counters (.*)", output, re.M)[1].split())
        log = self.run_command(self.tool, "export", "run.log", "--to", "jsonl")
        gpu = self.read_devices("--by", "module")["gpu:0"]
        other_bytes = sum(owner["bytes"] for owner in gpu["at_end"]["owners"] if owner["module"] not in (None, "PyTorch"))
        tensor_count = sum('"pytorch"' in line and '"allocate"' in line for line in log.splitlines())
        self.assertEqual([gpu["peak_live_bytes"] - other_bytes, gpu["at_end"]["live_bytes"] - other_bytes, tensor_count],
                         expected)
        self.assertAlmostEqual(gpu["at_end"]["reserved_bytes"] - other_bytes, reserved_bytes,
                               delta=8 * MIB if other_bytes else 0)  # the driver rounds other libraries' blocks
        return output, gpu

    def test_log_agrees_with_pytorch(self):
        self.check_counters()

    def check_out_of_memory(self, **settings):
        output, gpu = self.check_counters("--limit", "1G", **settings)
        self.assertIn("PyTorch ran out of 1024", output)
        self.assertEqual([(failure["cause"], failure["site"]) for failure in gpu["failures"] if not failure["quiet"]],
                         [("limit", self.find_line("2048 * MIB"))])

    def test_out_of_memory_error_names_its_line(self):
        self.check_out_of_memory()

    def test_fraction_and_fragmentation_are_named_as_causes(self):
        output = self.trace_program("""
            import torch
            def allocate_mib(mebibytes):
                return torch.empty(mebibytes * MIB, dtype=torch.uint8, device="cuda")
            torch.cuda.set_per_process_memory_fraction(110 * MIB / torch.cuda.mem_get_info()[1])
            tensors = [allocate_mib(5) for _ in range(20)][::2]
            allocate_mib(30)
        """, status=1)
        self.assertRegex(" ".join(output.split()), "Cause fraction.* cache had 50 MiB unused.* Set .*expandable_segments")

    def test_expandable_segments_under_a_limit(self):
        preloads = " ".join(os.environ.get(name, "") for name in ("VRAM_TEST_ENTRY_POINTS", "VRAM_TEST_RUNTIME_OVER_DRIVER"))
        self.check_out_of_memory(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True", LD_PRELOAD=preloads.strip(),
                                 TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC="0" if MOCK else "1")  # sharing needs more of NVML


@needs("cupy")
class CuPy(TracingTest):
    PROGRAM = """
        import random, threading, cupy

        def allocate_array(mebibytes):
            return cupy.empty(mebibytes * MIB, "uint8")

        def simulate():
            generator, probes = random.Random(1), []
            for step in range(60):
                field = allocate_array(generator.randrange(16, 64))
                del field
                probes.append(cupy.empty(4 * MIB, "uint8") if LEAKS else None)  # this fits in a cached block
    """

    def test_leak_inside_its_own_pool_on_another_thread(self):
        self.trace_program(self.PROGRAM + """
        LEAKS = True
        threading.Thread(target=simulate).start()
        """)
        self.assert_leak(self.find_line("probes.append"))

    def test_leak_outside_its_pool(self):
        self.trace_program("""
            import cupy
            for step in range(30):
                field = cupy.empty(8 * MIB, "uint8")
                cupy.cuda.runtime.malloc(4 * MIB)
        """)
        self.assert_leak(self.find_line("runtime.malloc"))

    def test_growing_cache_passes_and_fit_is_accurate(self):
        self.trace_program(self.PROGRAM + """
        LEAKS = False
        simulate()
        """)
        self.run_command(self.tool, "check", "run.log")
        self.assert_fit_is_accurate("cupy", "program.py")


@on_mock
class Adapter(TracingTest):
    PROGRAM = """
        import cupy, vram
        vram.use_in_cupy()
        probes = []
        for step in range(30):
            vram.mark("step")
            probes.append(cupy.empty(2 * MIB, "uint8"))
        cupy.cuda.runtime.malloc(50 * MIB)
    """

    def test_limit_covers_other_libraries_only_with_the_preload_flag(self):
        settings = {"LD_PRELOAD": f"{self.environment['LD_PRELOAD']}:{os.environ['LIBVRAM']}",
                    "LIBVRAM": os.environ["LIBVRAM"]}
        self.trace_program(self.PROGRAM, flags=("--limit", "100M", "--growth", "off"), **settings)
        self.assertEqual(self.read_devices()["gpu:0"]["peak_live_bytes"], 110 * MIB)
        self.assert_leak(self.find_line("probes.append"), 2 * MIB)
        self.assertAlmostEqual(self.read_json("fit", "--growth", "on")["devices"][0]["smallest_limit_bytes"], 110 * MIB, delta=11 * MIB)
        output = self.trace_program(self.PROGRAM, flags=("--limit", "100M", "--preload"), status=1, **settings)
        self.assertIn("cudaErrorMemoryAllocation", output)


@needs("numba")
class Numba(TracingTest):
    def test_copies_and_pinned_memory(self):
        self.trace_program("""
            import numpy
            from numba import cuda
            values = numpy.arange(MIB, dtype="float64")
            stream = cuda.stream()
            kept = [cuda.to_device(values), cuda.to_device(values, stream), cuda.device_array_like(values)]
            kept[2].copy_to_device(kept[1], stream)
            result = kept[2].copy_to_host(stream=stream)
            stream.synchronize()
            assert (result == values).all()
            pinned = cuda.pinned_array(5 * MIB, "uint8")
        """)
        devices = self.read_devices()
        self.assertEqual(devices["gpu:0"]["peak_live_bytes"], 24 * MIB)
        self.assertEqual([(owner["site"], owner["bytes"]) for owner in devices["pinned:0"]["at_peak"]["owners"]],
                         [(self.find_line("pinned_array"), 5 * MIB)])

    def test_leak_beside_pending_frees(self):
        program = """
            import sys
            from numba import cuda
            probes = []
            for step in range(60):
                field = cuda.device_array(64 * MIB, "uint8")
                probes.append(cuda.device_array(4 * MIB, "uint8") if sys.argv[1] == "leaking" else None)
        """
        self.trace_program(program, "leaking")
        self.assert_leak(self.find_line("probes.append"))
        self.trace_program(program, "healthy")
        self.run_command(self.tool, "check", "run.log")
        self.assert_fit_is_accurate("numba.cuda", "program.py", "healthy")

    def test_limit_raises_and_the_program_recovers(self):
        output = self.trace_program("""
            from numba import cuda
            assert cuda.current_context().get_memory_info()[1] == 64 * MIB
            kept = cuda.device_array(40 * MIB, "uint8")
            try:
                cuda.device_array(41 * MIB, "uint8")
            except Exception as error:
                print("Numba raised", error)
            del kept
            cuda.device_array(60 * MIB, "uint8")
        """, flags=("--limit", "64M"))
        self.assertRegex(output, "Numba raised .*OUT_OF_MEMORY")
        gpu = self.read_devices()["gpu:0"]
        self.assertEqual(gpu["peak_live_bytes"], 60 * MIB)
        self.assertEqual([failure["site"] for failure in gpu["failures"] if not failure["quiet"]],
                         [self.find_line("41 * MIB")])


@on_gpu
@needs("jax")
class Jax(TracingTest):
    def test_growing_cache_is_not_called_a_leak(self):
        self.trace_program("""
            import jax.numpy
            for mebibytes in range(16, 400, 16):
                jax.numpy.ones(mebibytes * MIB, "uint8").block_until_ready()
        """, XLA_PYTHON_CLIENT_PREALLOCATE="false")
        self.assertNotEqual(self.run_command(self.tool, "check", "run.log", status=None), 1)


@needs("cuda")
class Bindings(TracingTest):
    PROGRAM = """
        from cuda.bindings import driver

        def unwrap(status, *values):
            assert status == driver.CUresult.CUDA_SUCCESS, status
            return values[0] if values else None

        unwrap(*driver.cuInit(0))
        unwrap(*driver.cuCtxSetCurrent(unwrap(*driver.cuDevicePrimaryCtxRetain(0))))
        stream = unwrap(*driver.cuStreamCreate(0))
        synchronous = unwrap(*driver.cuMemAlloc(10 * MIB))
        ordered = unwrap(*driver.cuMemAllocAsync(32 * MIB, stream))
        print("the last call returned", driver.cuMemAlloc(40 * MIB)[0].name)
        unwrap(*driver.cuMemFreeAsync(ordered, stream))
        unwrap(*driver.cuMemFree(synchronous))
    """

    def test_sites_are_python_lines_with_either_default_stream(self):
        for settings in ({}, {"CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": "1"}):
            self.trace_program(self.PROGRAM, **settings)
            gpu = self.read_devices()["gpu:0"]
            self.assertEqual(gpu["peak_live_bytes"], 82 * MIB)
            self.assertEqual([owner["site"] for owner in gpu["at_end"]["owners"]], [self.find_line("40 * MIB")])

    def test_limit_fails_the_driver_call(self):
        output = self.trace_program(self.PROGRAM, flags=("--limit", "81M"))
        self.assertIn("the last call returned CUDA_ERROR_OUT_OF_MEMORY", output)
        gpu = self.read_devices()["gpu:0"]
        self.assertEqual((gpu["peak_live_bytes"], gpu["failure_count"]), (42 * MIB, 1))


if __name__ == "__main__":
    main()
