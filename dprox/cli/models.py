"""The model that a command is given."""

from argparse import Namespace

from dprox.cli.progress import note
from dprox.models.files import read_fitted
from dprox.models.fitted import Fitted
from dprox.models.stored_path import at_alpha


def read_model_at(arguments: Namespace) -> Fitted:
    """The model in the file, at `--alpha` if that is given."""
    model = read_fitted(arguments.model)
    if arguments.alpha is None:
        return model
    model = at_alpha(model, arguments.alpha)
    note(f"Using alpha {model.alpha_:.6g}, the nearest that the model has stored.")
    return model
