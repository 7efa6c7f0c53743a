"""The designs that the solvers see: what a pass computes, where it runs, and in what memory."""
