"""The compiled modules. Where one cannot be built, the install goes on and its twin in Python runs."""

from setuptools import Extension, setup

modules = [
    Extension(
        f"tokengap.{path.replace('/', '.')}", [f"proxy/tokengap/{path}.c"], optional=True, py_limited_api=True
    )
    for path in ("core/_pump", "timing/_bulk")
]
setup(ext_modules=modules, options={"bdist_wheel": {"py_limited_api": "cp311"}})
