"""Tensor operations and kernels that are shared by the other packages."""
