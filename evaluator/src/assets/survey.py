"""Prints where an image keeps a package, without importing it."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

package = sys.argv[1]
spec = importlib.util.find_spec(package)
if spec is None or spec.origin is None:
    sys.exit(f"{sys.executable} has no package {package}")

folder = Path(spec.origin).resolve().parent
# An editable install is patched from the top of its checkout, as the project's own commits are.
root = next((above for above in folder.parents[:2] if (above / ".git").exists()), folder.parent)
beside_python = shutil.which(package, path=str(Path(sys.executable).parent))

found = {
    "python": sys.executable,
    "launcher": beside_python or shutil.which(package),
    "source_root": str(root),
    "source_path": str(folder.relative_to(root)),
}
print(json.dumps(found))
