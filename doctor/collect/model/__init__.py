"""A model's configuration and weight headers, from a folder, the cache or the hub."""
