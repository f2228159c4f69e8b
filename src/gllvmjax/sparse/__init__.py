"""Sparse positive definite matrices: an order of elimination, and LAPACK on its dense blocks.

SciPy has no sparse Cholesky factor. The wheels that do bundle GPL code, and their selected inverse, which every
gradient needs, takes twenty times as long as their factor.
"""
