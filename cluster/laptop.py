"""Fit a store on worker processes of this machine: python laptop.py STORE

Threads, which need no cluster, are quicker to start. Processes add Dask's dashboard, and a memory
limit that is enforced.
"""

import sys

from distributed import Client, LocalCluster

import dprox

if __name__ == "__main__":
    # Dask runs whatever it is sent, and by default its dashboard listens on every interface.
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**loopback) as cluster, Client(cluster):
        print("dashboard:", cluster.dashboard_link)
        model = dprox.LassoCV(standardize=True).fit(sys.argv[1])
    print(f"alpha {model.alpha_:.4g}, gap {model.dual_gap_:.1e}, {model.n_passes_} passes")
