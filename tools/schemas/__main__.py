"""Write docs/schemas again, from the types that parse and build messages and files."""

import json

from tests.builders import ROOT
from tools.schemas.catalog import schemas

for name, schema in schemas().items():
    (ROOT / "docs" / "schemas" / f"{name}.json").write_text(json.dumps(schema, indent=2) + "\n")
