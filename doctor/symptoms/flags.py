"""What vLLM's errors about its arguments have in common."""

FLAG_IN_TEXT = r"(?<![\w-])(--[A-Za-z][\w.-]{0,60})"
MOST_FLAGS_NAMED = 6
SEE_HELP = "vllm serve --help lists what this release takes"
