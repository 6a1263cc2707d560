"""The package with another device than the CPU: a stand-in, so that this needs no GPU."""

import sys
import unittest

import torch


def load_tests(*_):
    import off_the_cpu
    import stand_in

    return off_the_cpu.suite(stand_in.DEVICE)


if __name__ == "__main__":
    if torch.__version__ < "2.10":
        print("The stand-in needs PyTorch 2.10 or later.")
        sys.exit(77)
    unittest.main()
