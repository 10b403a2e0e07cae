"""The host, its NVIDIA driver, its GPUs and its compilers."""
