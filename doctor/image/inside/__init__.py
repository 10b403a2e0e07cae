"""What runs in the image or in its build. The scripts stand alone: none imports the doctor."""
