"""The GPU back end: CUDA C++ for each stage of a step, replayed as one CUDA graph."""
