"""The compiled core. Where it cannot be built, the install goes on and the core in Python runs."""

from setuptools import Extension, setup

pump = Extension("tokengap.core._pump", ["proxy/tokengap/core/_pump.c"], optional=True, py_limited_api=True)
setup(ext_modules=[pump], options={"bdist_wheel": {"py_limited_api": "cp311"}})
