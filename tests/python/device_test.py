"""The package with another device than the CPU: a stand-in, so that this needs no GPU."""

import sys
import unittest

import off_the_cpu
import torch

if __name__ == "__main__":
    if torch.__version__ < "2.10":
        print("The stand-in needs PyTorch 2.10 or later.")
        sys.exit(77)
    import stand_in

    globals().update(off_the_cpu.cases(stand_in.DEVICE, __name__))
    unittest.main()
