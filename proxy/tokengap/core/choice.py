"""Choose the compiled core if it is wanted and was built, or else the one in Python."""

import sys
from importlib import import_module

try:
    import_module("tokengap.core._pump")
except ImportError:
    WHY_NOT_NATIVE = (
        "the compiled core was not built; install again with a C compiler and Python's headers"
        if sys.platform == "linux"
        else "the compiled core needs Linux"
    )
else:
    WHY_NOT_NATIVE = ""


def which_core(setting: str) -> tuple[str, str]:
    """Return the core's name, and the reason for it. Raise ValueError if `--core native` cannot be had."""
    if setting == "python":
        return "python", "--core python asks for it"
    if WHY_NOT_NATIVE and setting == "native":
        raise ValueError(f"--core native: {WHY_NOT_NATIVE}")
    return ("python", WHY_NOT_NATIVE) if WHY_NOT_NATIVE else ("native", "it was compiled at install")
