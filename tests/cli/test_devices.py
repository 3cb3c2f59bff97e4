"""vram devices: on simulated GPUs, on the mock runtime, and with no driver."""

import os
import unittest

from harness import GIB, MIB, ToolTest, main

MOCK_VRAM = os.environ.get("TEST_MOCK_VRAM")
FOUR_CARDS = {"VRAM_SIMULATE": "4x12189M", "CUDA_VISIBLE_DEVICES": "1,2"}


def cards(listing):
    return [(device["device"], device["card"]) for device in listing["devices"]]


class Simulated(ToolTest):
    def test_it_shows_which_gpu_each_device_is(self):
        listing = self.json("devices", env=FOUR_CARDS)
        self.assertEqual(cards(listing), [("gpu:0", 1), ("gpu:1", 2), ("cpu:0", None)])
        self.assertEqual(
            [gpu["uuid"] for gpu in listing["gpus"]], [device["uuid"] for device in listing["devices"][:2]]
        )
        self.assert_fields(listing["gpus"][1], total_bytes=12189 * MIB, used_bytes=0, simulated=True, cuda_cores=None)
        self.assertIn("gpu:0 cuda:0 1 11.9 GiB on demand gpu:1 cuda:1 2", self.text("devices", env=FOUR_CARDS))

    def test_flags_preview_a_layout_and_win_over_variables(self):
        flags = "--partitions", "flow=3G,3G", "--visible-gpus", "1"
        listing = self.json("devices", *flags, env={**FOUR_CARDS, "VRAM_PARTITIONS": "1G"})
        self.assertEqual(cards(listing), [("gpu:0", 2), ("gpu:1", 2), ("cpu:0", None)])
        self.assert_fields(listing["devices"][0], partition="flow", total_bytes=3 * GIB, growth=False)
        self.assertEqual([gpu["id"] for gpu in listing["gpus"]], [None, 0])
        self.assertIn("hidden by VRAM_VISIBLE_GPUS", self.text("devices", *flags, env=FOUR_CARDS))

    def test_a_bad_layout_or_variable_is_explained_once(self):
        self.assertEqual(self.get_error("devices", "--partitions", "8G,8G", env=FOUR_CARDS).count("asks for 16 GiB"), 1)
        self.assertEqual(self.get_error("devices", env={**FOUR_CARDS, "VRAM_LIMIT": "12"}).count("has no unit"), 1)

    def test_it_leaves_the_users_log_alone(self):
        self.write("run.log", "precious")
        self.vram("devices", env={**FOUR_CARDS, "VRAM_TRACE": 2, "VRAM_TRACE_FILE": "run.log"})
        self.assertEqual([path.read_text() for path in self.directory.iterdir()], ["precious"])

    @unittest.skipIf(os.path.exists("/proc/driver/nvidia") or os.path.exists("/dev/dxg"), "there is a driver")
    def test_with_no_driver_it_says_so_and_how_to_simulate(self):
        cause = "no NVIDIA driver" if MOCK_VRAM else "without CUDA"
        self.assertRegex(self.text("devices"), f"^There is no GPU: .*{cause}.*VRAM_SIMULATE=")
        self.assertEqual(cards(self.json("devices")), [("cpu:0", None)])


@unittest.skipUnless(MOCK_VRAM, "built without CUDA")
class OnTheMock(ToolTest):
    def options(self, **variables):
        machine = {
            "MOCK_GPUS": "4x12189M",
            "CUDA_VISIBLE_DEVICES": "1,2",
            "MOCK_SUMMARY": "calls",
            "MOCK_OTHER_PROCESSES": "2:41:1G:small,2:42:5G:py\x1bthon,1:43:?:secret,0:44:1G:elsewhere",
        }
        return {"executable": os.path.abspath(str(MOCK_VRAM)), "env": {**machine, **variables}}

    def test_listing_creates_no_context_and_reserves_nothing(self):
        listing = self.json("devices", "--limit", "4G", "--growth", "off", **self.options(MOCK_NVML=1))
        self.assertEqual(cards(listing), [("gpu:0", 1), ("gpu:1", 2), ("cpu:0", None)])
        self.assert_fields(listing["gpus"][0], compute_capability="8.0", multiprocessors=108, cuda_cores=6912)
        calls = (self.directory / "calls").read_text()
        self.assertIn("cudaGetDeviceCount", calls)
        self.assertNotRegex(calls, "(?m)^(context|cudaMalloc)")

    def test_nvml_tells_who_holds_the_memory(self):
        first, second = self.json("devices", **self.options(MOCK_NVML=1))["gpus"]
        self.assertEqual(first["processes"], [{"pid": 43, "name": "secret", "used_bytes": None}])
        self.assertEqual(
            [(held["pid"], held["used_bytes"]) for held in second["processes"]], [(42, 5 * GIB), (41, GIB)]
        )
        self.assertEqual(second["used_bytes"], 6 * GIB)
        text = self.text("devices", **self.options(MOCK_NVML=1))
        self.assertIn("cuda:0 43 ? secret cuda:1 42 5 GiB py\\x1Bthon", text)

    @unittest.skipIf(os.path.exists("/proc/driver/nvidia"), "the real NVML would be found")
    def test_without_nvml_it_says_what_it_cannot_show(self):
        self.assert_fields(self.json("devices", **self.options())["gpus"][1], used_bytes=None, processes=None)
        self.assertIn("cannot be shown without NVML", self.text("devices", **self.options()))


if __name__ == "__main__":
    main()
