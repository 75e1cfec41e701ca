"""Checks a TOML file against a JSON Schema, as an editor would, and prints the faults as JSON.

Usage: validate.py SCHEMA FILE
"""

import json
import sys
import tomllib
from pathlib import Path

import jsonschema_rs


def main() -> None:
    schema = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    document = tomllib.loads(Path(sys.argv[2]).read_text(encoding="utf-8"))

    jsonschema_rs.meta.validate(schema)
    errors = jsonschema_rs.Draft7Validator(schema).iter_errors(document)
    faults = [{"path": error.instance_path, "value": error.instance, "message": error.message} for error in errors]
    print(json.dumps(faults))


if __name__ == "__main__":
    main()
