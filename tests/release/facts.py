"""Turn what the product prints into facts: lines of text, which can be compared as sets."""

import re

_TYPES = {dict: "object", list: "list", str: "string", bool: "boolean", int: "number", float: "number"}


def shape(name, value):
    """`name.key[].key: type` for all that a JSON value holds. A null promises only its key."""
    if value is None:
        yield f"{name}: present"
        return
    yield f"{name}: {_TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, each in value.items():
            yield from shape(f"{name}.{key}", each)
    elif isinstance(value, list):
        for each in value:
            yield from shape(f"{name}[]", each)


def missing(recorded, observed):
    present = {fact.rpartition(": ")[0] + ": present" for fact in observed}
    return sorted(set(recorded) - set(observed) - present)


def options(command, help):
    """Each option's spellings, whether it takes a value, and its default and choices, from --help."""
    for entry in re.split(r"\n  (?=-)", help)[1:]:
        usage, _, about = re.sub(r"\n\s+", "  ", entry.partition("\n\n")[0]).partition("  ")
        about = " ".join(about.split())
        names = re.findall(r"(?:^|[ /])(--?[a-zA-Z][\w-]*)", usage)
        long = next(name for name in names if name.startswith("--"))
        takes = "nothing" if usage.strip().endswith(names[-1]) else "a value"
        yield f"{command} {long} takes {takes}"
        yield from (f"{command} {long} also {name}" for name in names if name != long)
        if default := re.search(r"\[default: ([^];]+)", about):
            each = default[1].split(", ")
            if not any(" " in value for value in each):  # a value, and not a description of one
                yield from (f"{command} {long} default {value}" for value in each)
        if choices := re.search(r"\[(\w+(?:\|\w+)+)\]", usage):
            yield from (f"{command} {long} choice {value}" for value in choices[1].split("|"))


def series(text):
    """Each family's type, each series' whole set of label names, and the values of fixed labels."""
    for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", text, re.M):
        yield f"{name} is a {kind}"
    for name, inside in re.findall(r"^(\w+)(?:\{(.*?)\})? ", text, re.M):
        labels = dict(re.findall(r'(\w+)="(.*?)"', inside))
        names = set(labels)
        if name == "tokengap_build_info":  # an info series may gain labels
            yield from (f"{name} has the label {label}" for label in names)
            continue
        yield f"{name} has the labels {{{','.join(sorted(names))}}}"
        for label in names - {"model", "api"}:
            yield f"{name} has {label}={labels[label]}"
        if name == "tokengap_requests_total":
            yield from (f"{name} has {label}={labels[label]}" for label in ("model", "api"))
