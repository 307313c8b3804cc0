"""Names the processor that a figure was measured on."""

import os
import platform
import re
from pathlib import Path


def processor() -> str:
    """Its name and numbers, since a virtual machine may be told little more than the maker."""
    info = Path("/proc/cpuinfo")
    first = info.read_text(encoding="utf-8").partition("\n\n")[0] if info.exists() else ""
    fields = re.findall(r"^(model name|cpu family|model)\s*: (.*)", first, re.MULTILINE)
    named = ", ".join(f"{key} {value}" for key, value in fields) or platform.processor()
    return f"{os.cpu_count()} cores: {named or platform.machine()}"
