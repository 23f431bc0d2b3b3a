"""OCI images of Debian."""

import functools
import gzip
import hashlib
import io
import json
import re
import shutil
import tarfile

from harness import TOP

DEBIAN = TOP / "build/debian.tar"  # From mmdebstrap; tools/test makes it, as the lab has no uplink.


def write_layout(folder, layer):
    (folder / "blobs/sha256").mkdir(parents=True)

    def blob(data, kind):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        digest = hashlib.sha256(data).hexdigest()
        (folder / "blobs/sha256" / digest).write_bytes(data)
        return {
            "mediaType": f"application/vnd.oci.image.{kind}",
            "digest": f"sha256:{digest}",
            "size": len(data),
        }

    config = {
        "os": "linux",
        "architecture": "amd64",
        "config": {
            "Env": ["FROM_IMAGE=yes", "PATH=/usr/bin"],
            "WorkingDir": "/usr/bin",
            "Cmd": ["./echo", "its own command"],
        },
        "rootfs": {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()]},
    }
    layers = [blob(gzip.compress(layer, 1), "layer.v1.tar+gzip")]
    manifest = {"schemaVersion": 2, "config": blob(config, "config.v1+json"), "layers": layers}
    (folder / "index.json").write_text(
        json.dumps({"schemaVersion": 2, "manifests": [blob(manifest, "manifest.v1+json")]})
    )
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return folder


@functools.cache
def slim_debian():
    """Without the parts that take longest to unpack."""
    bulk = r"^\./(usr/(share|sbin)|var/(cache|lib))/.|perl|gconv|locale|libapt"
    with tarfile.open(DEBIAN) as whole, tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as slim:
        for entry in whole:
            if not re.search(bulk, entry.name):
                slim.addfile(entry, whole.extractfile(entry) if entry.isfile() else None)
    return layer.getvalue()


def debian_with(path, text):
    layer = io.BytesIO(slim_debian())
    with tarfile.open(fileobj=layer, mode="a") as archive:
        entry = tarfile.TarInfo(path)
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text.encode()))
    return layer.getvalue()


def release(user, layout, edition):
    """Replaces the image with one that has this in /edition."""
    shutil.rmtree(layout, ignore_errors=True)
    user("image", "pull", write_layout(layout, debian_with("edition", edition)), check=True)
