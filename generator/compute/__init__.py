"""What all kernels share: compiling, devices, threads, random numbers and small maths."""
