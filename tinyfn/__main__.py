"""`python -m tinyfn` prints what a bug report needs."""

import argparse

from tinyfn.tools.environment import print_environment_info

if __name__ == "__main__":
    summary = "Prints tinyfn's version and those of its dependencies, its devices, and why a backend is not available."
    argparse.ArgumentParser("python -m tinyfn", description=summary).parse_args()
    print_environment_info()
