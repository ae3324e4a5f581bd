"""A real worker whose rendering goes wrong as a file in the folder FAULTS says.

The file is named after its process id, or `all`. With IMAGE_FACTOR, it is other code as well.
"""

import os
import time
from pathlib import Path

from xrayfeed.generator.radiographs.kernels.cpu import CpuRadiographs
from xrayfeed.generator.service import worker
from xrayfeed.generator.service.process import main

begin = CpuRadiographs.begin


def faulty_begin(self, drawn, batch):
    paths = [Path(os.environ["FAULTS"], name) for name in (str(os.getpid()), "all")]
    fault = next((path.read_text() for path in paths if path.exists()), "")
    if fault == "out of memory" or (fault == "room for 5" and len(drawn[0]) > 5):
        with Path(os.environ["FAULTS"], "refusals").open("a") as refusals:
            refusals.write("x" * (fault == "room for 5"))
        raise RuntimeError("[2] Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY")
    if fault == "bug":
        raise ZeroDivisionError("a bug in a kernel")
    if fault == "crash":
        os.abort()
    time.sleep({"slow": 1.5, "hang": 1e6}.get(fault, 0))
    wait = begin(self, drawn, batch)
    batch["image"] *= float(os.environ.get("IMAGE_FACTOR", 1))
    return wait


CpuRadiographs.begin = faulty_begin
if "IMAGE_FACTOR" in os.environ:
    worker.code_digest = lambda: os.environ["IMAGE_FACTOR"]
main()
