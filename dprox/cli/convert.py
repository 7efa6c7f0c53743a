"""`dprox convert`."""

from argparse import Namespace

from dprox.cli.clusters import connect
from dprox.cli.data import table_options
from dprox.cli.info import describe_data
from dprox.cli.output import print_fields
from dprox.conversion import convert
from dprox.data.opening import open_dataset
from dprox.data.remote.urls import redact


def run(arguments: Namespace) -> int:
    options = table_options(arguments)
    with connect(arguments.workers, arguments.scheduler):
        store = convert(arguments.sources, arguments.store, **options, memory=arguments.memory)
    print_fields({"store": redact(arguments.store), **describe_data(open_dataset(store))})
    return 0
