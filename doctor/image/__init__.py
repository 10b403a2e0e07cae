"""Write a build context for a container image, and build it."""
