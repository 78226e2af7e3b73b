"""The local backend's store of images, by way of `cordon image`; and images to give it."""

import bz2
import contextlib
import functools
import gzip
import hashlib
import io
import json
import lzma
import os
import platform
import shutil
import subprocess
import tarfile
import tempfile

from rig import images
from rig.host import BIN, children, cordon, descendants, environment, status_of, wait_until
from rig.skipping import unavailable

ARCHITECTURE = "amd64" if platform.machine() == "x86_64" else "arm64"
OCI = "application/vnd.oci.image"


def digest_of(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def entry(name, content=b"", **fields):
    """Something to give tar_of(). The fields are TarInfo's."""

    def add(tar):
        info = tarfile.TarInfo(name)
        info.size = len(content)
        for field, value in fields.items():
            setattr(info, field, value)
        tar.addfile(info, io.BytesIO(content))

    return add


def directory(name, mode=0o755, **fields):
    return entry(name, type=tarfile.DIRTYPE, mode=mode, **fields)


def link(name, target, **fields):
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target), **fields)


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=str(target))


def tar_of(*fills):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for fill in fills:
            fill(tar)
    return file.getvalue()


def tar_of_files(files):
    return tar_of(*(entry(name, content) for name, content in files.items()))


@functools.cache
def base():
    """A layer with BusyBox."""
    return tar_of(images.busybox)


@functools.cache
def compressed(content, kind):
    if kind != "zstd":
        return {"gzip": gzip, "xz": lzma, "bzip2": bz2}[kind].compress(content) if kind else content
    if not shutil.which("zstd"):
        unavailable("layers in zstd are not tested: there is no zstd")
    return subprocess.check_output(["zstd", "-1"], input=content)


def as_json(value):
    return json.dumps(value).encode()


def descriptor(kind, content, **more):
    return {"mediaType": kind, "digest": digest_of(content), "size": len(content), **more}


def blob_path(content):
    return "blobs/" + digest_of(content).replace(":", "/")


class Image:
    """`claims` are the layers that its settings say it has, where those are others."""

    parts = ()

    def __init__(self, *layers, packing="gzip", claims=None, cpu=ARCHITECTURE, **settings):
        self.layers, self.platform = layers, {"architecture": cpu, "os": "linux"}
        root = {"type": "layers", "diff_ids": [digest_of(each) for each in claims or layers]}
        self.config = as_json(self.platform | {"rootfs": root, "config": settings})
        self.id, self.kind = digest_of(self.config), f"{OCI}.manifest.v1+json"
        packed = [compressed(layer, packing) for layer in layers]
        self.blobs = [self.config, *packed]
        layer_kind = f"{OCI}.layer.v1.tar+{packing}".removesuffix("+")
        self.manifest = as_json(
            {
                "schemaVersion": 2,
                "mediaType": self.kind,
                "config": descriptor(f"{OCI}.config.v1+json", self.config),
                "layers": [descriptor(layer_kind, each) for each in packed],
            }
        )


class Index:
    blobs, platform, kind = (), None, f"{OCI}.index.v1+json"

    def __init__(self, *parts, names=()):
        listed = [descriptor(part.kind, part.manifest, platform=part.platform) for part in parts]
        for each, name in zip(listed, names, strict=False):
            each["annotations"] = {"org.opencontainers.image.ref.name": name}
        self.parts = parts
        self.manifest = as_json({"schemaVersion": 2, "mediaType": self.kind, "manifests": listed})


def blobs_of(image):
    below = [blob for part in image.parts for blob in blobs_of(part)]
    return [image.manifest, *image.blobs, *below]


def layout_of(*parts, names=()):
    """The files of an OCI archive."""
    index = Index(*parts, names=names)
    top = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}', "index.json": index.manifest}
    return top | {blob_path(blob): blob for blob in blobs_of(index)}


def archive_of(*parts, names=()):
    return tar_of_files(layout_of(*parts, names=names))


@contextlib.contextmanager
def small_disk(folder, options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"mode=755,{options}", "x", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", folder], check=True)


class Store:
    def __init__(self, policy_path, state_dir, **options):
        self.policy_path, self.path, self.options = policy_path, state_dir / "images", options

    @classmethod
    def of(cls, server):
        return cls(server.policy_path, server.state_dir)

    @classmethod
    def inside(cls, folder, profile=None, **options):
        """With a policy of its own, and no server."""
        profiles = {"default": {"backend": "local", "images": ["*"]} | (profile or {})}
        policy = {"version": 1, "state_dir": str(folder / "state"), "profiles": profiles}
        (folder / "policy.yaml").write_text(json.dumps(policy))
        return cls(folder / "policy.yaml", folder / "state", **options)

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

    def take(self, name, archive):
        """Imports those bytes."""
        return self.ask("import", name, "-", input=archive, text=False)

    def refuses(self, action, *words, **options):
        """Returns the reason, having seen that nothing has changed."""
        before = self.contents()
        done = self.run(action, *words, text=False, **options)
        assert (done.returncode, done.stdout) == (125, b""), done
        assert self.contents() == before
        return done.stderr.decode()

    def refuses_archive(self, archive, name="bad"):
        return self.refuses("import", name, "-", input=archive)

    @contextlib.contextmanager
    def working(self, action, *words, child, **options):
        """Gives the command, the pid of its cordon-image, and that of the confined child."""

        def find():
            for pid in descendants(process.pid):
                status = status_of(pid)
                if status.get("Name") == child and status.get("Seccomp_filters") == filters:
                    return pid
            assert process.poll() is None, process.stderr.read()

        added = 2 if child == "skopeo" else 3
        filters = str(int(status_of("self")["Seccomp_filters"]) + added)
        options = self.options | options
        command = [options.pop("bin_dir", BIN) / "cordon", "image", action]
        with subprocess.Popen(
            [*command, "--policy", self.policy_path, *words],
            env=environment(),
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | options,
        ) as process:
            try:
                confined = wait_until(find)
                yield process, children(process.pid)[0], confined
            finally:
                process.kill()

    def names(self):
        return [image["name"] for image in self.ask("ls")["images"]]

    def layers(self):
        return sorted((self.path / "layers").iterdir())

    def contents(self):
        """Each path, with what would change if its file were written or replaced."""
        found = {}
        for parent, folders, files in os.walk(self.path):
            found |= dict.fromkeys(f"{parent}/{name}" for name in folders)
            for path in (f"{parent}/{name}" for name in files):
                status = os.lstat(path)
                found[path] = status.st_ino, status.st_size, status.st_mtime_ns
        return found

    def bytes_on_disk(self):
        return int(subprocess.check_output(["du", "-sB1", self.path]).split()[0])
