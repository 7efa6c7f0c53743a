"""Fit a store on SLURM jobs: python fit.py STORE MODEL --jobs 10 --queue NAME

Run it on a login node, or as a job of its own. It needs `dask-jobqueue` and `cryptography`, and
this environment, the store and the working directory on a file system that all nodes share.
Jobs that end are replaced. If this script ends early, the same command resumes.
"""

import argparse

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

import dprox
from dprox.atomic import check_output

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("store")
parser.add_argument("model", help="the file to write")
parser.add_argument("--jobs", type=int, default=4)
parser.add_argument("--cores", type=int, default=8, help="for each job")
parser.add_argument("--memory", default="32GB", help="for each job")
parser.add_argument("--walltime", default="02:00:00")
parser.add_argument("--queue")
parser.add_argument("--interface", help="the network between the nodes, such as ib0")

if __name__ == "__main__":
    arguments = parser.parse_args()
    check_output(arguments.model, overwrite=False)
    dask.config.set({"dprox.wait-for-workers": "6 hours"})  # jobs may queue for long
    cluster = SLURMCluster(
        cores=arguments.cores,
        processes=1,  # the kernels release the GIL
        memory=arguments.memory,
        walltime=arguments.walltime,
        queue=arguments.queue,
        interface=arguments.interface,
        local_directory="${TMPDIR:-/tmp}",
        security=True,  # TLS with temporary keys, since other users share the network
        shared_temp_directory=".",
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    with cluster, Client(cluster):
        cluster.adapt(minimum_jobs=arguments.jobs, maximum_jobs=arguments.jobs)
        model = dprox.LassoCV(standardize=True, checkpoint=f"{arguments.model}.checkpoint")
        model.fit(arguments.store).save(arguments.model)
    print(f"alpha {model.alpha_:.4g}, gap {model.dual_gap_:.1e}, {model.n_passes_} passes")
