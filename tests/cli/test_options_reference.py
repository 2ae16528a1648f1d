import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_reference_is_what_the_declarations_give():
    written = subprocess.check_output([sys.executable, ROOT / "tools/options_reference.py"])
    assert (ROOT / "docs/options.md").read_bytes() == written, (
        "Run: python tools/options_reference.py > docs/options.md"
    )
