"""The solvers' `Design`, for sources that are read by rows and by columns."""
