"""Whatever a user passes as X, as a `Source` of tiles. Start at `source`, then `opening`.

This folder holds what all sources share, the sources in memory, and dprox's own store. Each
package below it reads one family of formats.
"""
