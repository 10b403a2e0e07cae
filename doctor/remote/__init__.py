"""Run the doctor's one file in an image, a container, a pod or on another host."""
