"""Everything that a rehearsal puts in place of the real thing. The rest is vLLM's own code.

| module | stands in for | with |
|---|---|---|
| `driver` | libcuda, NVML and `torch.cuda` | the known facts of the GPUs |
| `tensors` | GPU memory and kernels | torch's meta device; no kernel is launched |
| `ranks` | the other ranks, and NCCL | torch's fake process group |
| `weights` | weight files, and their download | their headers |
| `server` | the engine's process, and the network | a fork, and calls of the ASGI app |

A stand-in that cannot answer raises `StandInLimit`. The name of a class here begins with `Played`,
so that an error which names one is known as ours.
"""
