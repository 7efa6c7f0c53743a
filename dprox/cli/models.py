"""The model that a command is given."""

from argparse import Namespace

from dprox.cli.progress import note
from dprox.errors import InputError
from dprox.models.files.archive import read_fitted
from dprox.models.fitted import Fitted, at_alpha


def read_models(arguments: Namespace) -> Fitted | dict[str, Fitted]:
    """The file's model, or that of `--trait`, at any `--alpha`; or else those of all its traits."""
    model, trait = read_fitted(arguments.model), arguments.trait
    if not isinstance(model, dict):
        if trait is not None:
            raise InputError(f"--trait picks one of several, and {arguments.model} has one model.")
    elif trait is None and arguments.alpha is None:
        return model
    elif trait not in model:
        raise _needs_trait(arguments, model)
    else:
        model = model[trait]
    if arguments.alpha is None:
        return model
    model = at_alpha(model, arguments.alpha)
    note(f"Using alpha {model.alpha_:.6g}, the nearest that the model has stored.")
    return model


def read_model_at(arguments: Namespace) -> Fitted:
    """For a command that takes one model."""
    if isinstance(model := read_models(arguments), dict):
        raise _needs_trait(arguments, model)
    return model


def _needs_trait(arguments: Namespace, models: dict[str, Fitted]) -> InputError:
    return InputError(
        f"{arguments.model} has a model for each of {', '.join(models)}. Name one with --trait."
    )
