"""What vLLM's errors about its arguments have in common."""

MOST_FLAGS_NAMED = 6
SEE_HELP = "vllm serve --help lists what this release takes"
