"""The most GPU memory that a process takes, as the driver counts it."""

import ctypes
import threading


class Memory(ctypes.Structure):
    """NVML's nvmlMemory_t."""

    _fields_ = [(name, ctypes.c_ulonglong) for name in ("total", "free", "used")]


def open_gauge(library="libnvidia-ml.so.1"):
    """A function that gives the bytes in use on all GPUs, or None. A container may hide each process's own."""
    try:
        nvml, count = ctypes.CDLL(library), ctypes.c_uint()
        read = nvml.nvmlDeviceGetMemoryInfo
        if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)):
            return None
    except (OSError, AttributeError):
        return None

    def used(index):
        gpu, memory = ctypes.c_void_p(), Memory()
        failed = nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(gpu)) or read(gpu, ctypes.byref(memory))
        return 0 if failed else memory.used

    return lambda: sum(map(used, range(count.value)))


def with_peak(gauge, work):
    """What `work` returns, and by how much the gauge rose meanwhile, or 0 without one."""
    if not gauge:
        return work(), 0
    readings, done = [gauge()], threading.Event()

    def poll():
        while not done.wait(0.02):
            readings.append(gauge())

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        return work(), max(readings) - readings[0]
    finally:
        done.set()
        thread.join()
