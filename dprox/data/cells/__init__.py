"""Single cells: AnnData in Zarr, in HDF5 and in memory, and counts that are normalised as read."""
