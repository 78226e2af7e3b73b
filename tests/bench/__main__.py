"""`./dev bench [CASE...]`. It checks every result, but holds no figure to a target."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

from bench import endurance, noise, speed
from rig.engine import NoEngine, some_engine

CASES = {"speed": speed, "noise": noise, "endurance": endurance}


def main():
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        epilog="\n".join(f"{name:<11}{case.__doc__}" for name, case in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="as below; all if none is named")
    names = parser.parse_args().cases or CASES
    for name in names:
        if name not in CASES:
            parser.error(f"there is no case {name}; choose from {', '.join(CASES)}")
    with some_engine() as engine:
        version = engine.docker("version", "--format={{.Server.Version}}")
        print(f"{os.cpu_count()} CPUs, Linux {platform.release()}, Docker {version}")
        for name in names:
            if name != "speed" and os.geteuid() != 0:
                print(f"\n{name}: not measured, since it needs root")
                continue
            with tempfile.TemporaryDirectory() as directory:
                CASES[name].measure(engine, Path(directory).resolve())


os.umask(0o022)
sys.stdout.reconfigure(line_buffering=True)
try:
    main()
except NoEngine as reason:
    sys.exit(f"the benchmark needs Docker: {reason}")
