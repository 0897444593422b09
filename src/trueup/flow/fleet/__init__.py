"""Hands the items of maps and the cells of experiments to an executor, here or on Dask."""
