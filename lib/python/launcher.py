"""Runs the program of this script's name that lies in the package, without the time that importing that would take."""

import importlib.machinery
import os
import signal
import sys

package = importlib.machinery.PathFinder.find_spec("thaw")
if package is None or package.origin is None:
    sys.exit("the thaw package is not installed")
program = os.path.join(os.path.dirname(package.origin), os.path.basename(sys.argv[0]))
for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(ignored_by_python, signal.SIG_DFL)
os.execv(program, [program, *sys.argv[1:]])
