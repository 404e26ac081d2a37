"""What the script of the GPU check runs."""
