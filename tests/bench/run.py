"""What the cases of one run share."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from rig.engine import Engine
from rig.host import BIN


@dataclass
class Run:
    engine: Engine
    busybox_image: str
    directory: Path
    is_brief: bool
    bin_dir: Path = BIN
    charted: dict = field(default_factory=dict)

    def size(self, full, brief):
        return brief if self.is_brief else full

    def new_directory(self):
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        # A sandbox's user must be able to read one that is mounted.
        directory.chmod(0o755)
        return directory

    def docker_profile(self, **keys):
        place = {"socket": self.engine.socket, "images": [self.busybox_image], "pull": "never"}
        return place | keys
