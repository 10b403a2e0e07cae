"""CUDA's parts that no wheel has. An image's build runs the two scripts by themselves."""
