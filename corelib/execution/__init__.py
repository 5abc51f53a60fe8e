"""Running jobs in other processes: Slicer's worker, a batch's child, a Dask cluster."""
