"""The NVIDIA driver, the CUDA toolkit and the GPUs' architecture."""
