"""The benchmarks. Each module or package here with a click `command` is `driftbus-lab bench NAME`.

Names that start with an underscore are shared code. `--help` imports every benchmark, so each
imports anything heavy inside its function.
"""
