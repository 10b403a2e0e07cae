"""What a launch asks for, and how its vLLM release and its model treat that."""
