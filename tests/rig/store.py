"""The local backend's store of images, by way of `cordon image`."""

import json
import subprocess
import tarfile
import tempfile

from rig.host import cordon


class Store:
    def __init__(self, policy_path, state_dir, **options):
        self.policy_path, self.path, self.options = policy_path, state_dir / "images", options

    @classmethod
    def of(cls, server):
        return cls(server.policy_path, server.state_dir)

    def run(self, action, *words, **options):
        flags = ["--policy", self.policy_path]
        return cordon("image", action, *flags, *words, **self.options | options)

    def ask(self, action, *words, **options):
        done = self.run(action, "--json", *words, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def add(self, name, fill):
        """Imports a root of what `fill` adds to a tar file."""
        with tempfile.NamedTemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as tar:
                fill(tar)
            file.flush()
            return self.ask("import", name, file.name)

    def bytes_on_disk(self):
        return int(subprocess.check_output(["du", "-sB1", self.path]).split()[0])
