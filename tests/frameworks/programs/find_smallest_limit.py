"""find_smallest_limit.py FRAMEWORK SCRIPT [ARGUMENT...], under `vram run`: prints the smallest VRAM_LIMIT that it finds
for the script, in MiB, by running it under many. Each run is a fork, which saves the framework's import."""

import importlib
import os
import runpy
import sys


def succeeds_under(limit_mib: int) -> bool:
    if os.fork() == 0:
        os.environ["VRAM_LIMIT"] = f"{limit_mib}M"
        try:
            runpy.run_path(sys.argv[0], run_name="__main__")
            os._exit(0)
        except Exception as error:
            os._exit(1 if "outofmemory" in repr(error).lower().replace("_", "") else 2)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    assert status in (0, 1), f"the script failed under {limit_mib}M with status {status}"
    return status == 0


importlib.import_module(sys.argv[1])
del sys.argv[:2]
low, high = 0, 2048
while high - low > max(high // 64, 1):
    middle = (low + high) // 2
    low, high = (low, middle) if succeeds_under(middle) else (middle, high)
print(f"smallest limit: {high}")
