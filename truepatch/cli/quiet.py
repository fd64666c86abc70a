"""Keeping the libraries' own warnings and progress bars out of a command's output."""

import logging
import os
import sys
import warnings

_LIBRARIES = (
    *("dask", "distributed", "fontTools", "huggingface_hub", "matplotlib", "pandas", "scipy", "sklearn"),
    *("torch", "transformer_lens", "transformers"),
)
_SETTINGS = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}
"""Those libraries read them when they are imported, in a suite's workers too."""


def quiet_libraries() -> None:
    """A method's own warnings stay. So do the libraries', if PYTHONWARNINGS or a setting asks for them."""
    if sys.warnoptions:
        return
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
    warnings.filterwarnings("ignore", module=rf"({'|'.join(_LIBRARIES)})\b")
    for name in ("fontTools", "matplotlib", "transformer_lens"):
        logging.getLogger(name).setLevel(logging.ERROR)
    logging.root.addFilter(_is_not_of_transformer_lens)


def _is_not_of_transformer_lens(record: logging.LogRecord) -> bool:
    """It also logs straight to the root."""
    return "transformer_lens" not in record.pathname
