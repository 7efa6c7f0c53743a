"""What the layout of a design and the memory budget allow. No limit changes an answer."""

from math import inf, isqrt
from typing import NamedTuple


class Limits(NamedTuple):
    """The engine measures these, and `path.route` decides by them."""

    first_set: int  # columns that cost little more to gather than a pass does
    matrix_entries: int  # float64 values for Gram matrices or Hessians, with all their copies
    matrix_columns: int  # the most that such a matrix may have, whatever the memory
    cache_bytes: int  # for columns that the driver holds in memory
    fetch_bytes: float  # the same with scratch; 0 if the driver has no room for their rows' vectors
    column_bytes: float  # of an average column, as it is stored
    candidates: int  # columns of wide data that can be kept between passes that are dear
    points: int  # whose exact gradients one pass can take
    sample_rows: int  # that a sample may have; 0 for none
    pilot_rows: int  # the same, but 0 too where a fit on a sample would not help
    cheap_passes: bool  # arithmetic counts for more than reading, as in memory
    wide: bool  # the data is dense, with so few rows that its columns go to the driver
    packed: bool  # entries take two bits
    single_rounding: float  # about the `Tile.single_rounding` of a pass's gradients
    density: float  # the share of entries that are stored
    threads: int  # that sum a pass, in each process
    driver_threads: int
    descent_threads: int  # each holds vectors as long as a column
    on_cluster: bool = False
    fits: int = 1  # that share passes; while one waits for a pass, the others use the memory

    def gram_columns(self, n_matrices: int = 1) -> int:
        """The side of so many matrices, as threads' totals, or beside a fold's and its factor."""
        copies = max(n_matrices * (self.threads + 1), 2 * n_matrices + 2)
        return min(isqrt(self.matrix_entries // copies), self.matrix_columns)

    @property
    def hessian_entries(self) -> int:
        """In all the Hessians that are held at once."""
        return self.matrix_entries // (self.threads + 3)

    @property
    def cache_columns(self) -> int:
        return int(self.cache_bytes / max(self.column_bytes, 1))

    @property
    def share_to_keep(self) -> float:
        """Of the room for a working set, while other fits run. Together they add an eighth."""
        return 1 / (8 * (self.fits - 1)) if self.fits > 1 else inf

    @property
    def small_steps(self) -> bool:
        """Whether many rounds on sets that grow slowly beat a few on generous ones."""
        return self.cheap_passes and not self.pilot_rows
