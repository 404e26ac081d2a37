"""Times a trainer whose update is a CUDA graph on a table's samples, and on its peers'."""
