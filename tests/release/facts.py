"""Turn what the product prints into facts: lines of text, which can be compared as sets."""

import re

_TYPES = {dict: "object", list: "list", str: "string", bool: "boolean", int: "number", float: "number"}
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600}


def shape(name, value):
    """`name.key[].key: type` for all that a JSON value holds. A null promises nothing."""
    if value is not None:
        yield f"{name}: {_TYPES[type(value)]}"
    if isinstance(value, dict):
        # A model's name is the user's. Which cause a record blames is a verdict, and may be corrected.
        any_key = name.endswith(".models")
        for key, each in value.items():
            blames = key == "stall_ms" and "stall_count" in value
            each = {"*": next(iter(each.values()), None)} if blames else each
            yield from shape(f"{name}.{'*' if any_key else key}", each)
    elif isinstance(value, list):
        for each in value:
            yield from shape(f"{name}[]", each)


def _default(text):
    """A duration is in seconds, however it is spelled."""
    found = re.fullmatch(rf"([\d.]+) ?({'|'.join(_SECONDS)})", text)
    return f"{float(found[1]) * _SECONDS[found[2]]:g}s" if found else text


def options(command, help):
    """Each option's spellings, whether it takes a value, and its default, from --help."""
    for entry in re.split(r"\n  (?=(?:-\w, )?--\w)", help)[1:]:
        usage, _, about = re.sub(r"\n\s+", "  ", entry.partition("\n\n")[0]).partition("  ")
        names = re.findall(r"(?:^|[ /])(--?[a-zA-Z][\w-]*)", usage)
        takes = "nothing" if usage.strip().endswith(names[-1]) else "a value"
        default = re.search(r"\[(?:[^][]*; )?default: ([^];]+)", " ".join(about.split()))
        for name in names:
            yield f"{command} {name} takes {takes}"
            if not name.startswith("--"):
                yield from (f"{command} {name} is {long}" for long in names if long != name)
            elif default and " " not in (value := _default(default[1])):  # and not a description of one
                yield f"{command} {name} defaults to {value}"


def series(text):
    """Each family's type, each series' whole set of label names, and the labels' values."""
    for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", text, re.M):
        yield f"{name} is a {kind}"
    for name, inside in re.findall(r"^(\w+)(?:\{(.*?)\})? ", text, re.M):
        labels = dict(re.findall(r'(\w+)="(.*?)"', inside))
        if name == "tokengap_build_info":  # an info series may gain labels
            yield from (f"{name} has the label {label}" for label in labels)
            continue
        # Not a subset: one more label on a series would break the queries that match on it.
        yield f"{name} has the labels {{{','.join(sorted(labels))}}}"
        for label, value in labels.items():
            if label not in ("model", "api") or name == "tokengap_requests_total":
                yield f"{name} has {label}={value}"


def exemplars(text):
    for name, inside in re.findall(r"^(\w+)\{.* # \{(.*?)\}", text, re.M):
        yield f"{name} has exemplars"
        yield from (f"exemplars have {label}" for label in re.findall(r'(\w+)="', inside))
