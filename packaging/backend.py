"""Packs an install tree as the wheel `ferry-mpi`: a PEP 517 backend, and the last step of `make dist`.

    python3 packaging/backend.py TREE GLIBC FOLDER      writes a manylinux wheel of TREE into FOLDER
"""

from __future__ import annotations

import base64
import hashlib
import io
import os
import platform
import re
import shutil
import stat
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VERSION = re.findall(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(encoding="utf-8"), re.MULTILINE)[0]
STEM = f"ferry_mpi-{VERSION}"
SOURCES = ["Cargo.lock", "Cargo.toml", "LICENSE", "Makefile", "README.md", "pyproject.toml"]
SOURCES += ["crates", "docs", "examples", "fortran", "fronts", "packaging", "redirect"]


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    """Builds for this machine. `PROFILE` and `CARGO_TARGET_DIR` reach `make` through the environment."""
    for tool in ("make", os.environ.get("CARGO", "cargo")):
        if not shutil.which(tool):
            sys.exit(f"ferry: building from source needs Rust, make and a C compiler, but {tool} is not on the PATH")
    subprocess.run(["make", "stage"], cwd=ROOT, check=True)
    return write_wheel(ROOT / "target/stage", f"linux_{platform.machine()}", Path(wheel_directory))


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    name = f"{STEM}.tar.gz"
    with tarfile.open(Path(sdist_directory) / name, "w:gz") as archive:
        for source in SOURCES:
            archive.add(ROOT / source, f"{STEM}/{source}")
        entry = tarfile.TarInfo(f"{STEM}/PKG-INFO")
        entry.size = len(metadata())
        archive.addfile(entry, io.BytesIO(metadata()))
    return name


def write_wheel(tree: Path, system: str, folder: Path) -> str:
    """A wheel cannot hold a symbolic link, so each becomes a copy."""
    tag, info = f"py3-none-{system}", f"{STEM}.dist-info"
    files = {place_in_wheel(path.relative_to(tree)): path.read_bytes() for path in files_of(tree)}
    files[f"{info}/METADATA"] = metadata()
    files[f"{info}/LICENSE"] = (ROOT / "LICENSE").read_bytes()
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: ferry\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    record = [f"{name},sha256={digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()

    wheel = folder / f"{STEM}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | (0o755 if is_elf(content) else 0o644)) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return wheel.name


def require_glibc(tree: Path, glibc: str) -> None:
    """Exits if any program or library asks for a symbol version that this glibc lacks."""
    for path in files_of(tree):
        if path.is_symlink() or not is_elf(path.read_bytes()):
            continue
        listing = subprocess.run(["readelf", "-V", path], check=True, capture_output=True, text=True).stdout
        for version in re.findall(r"Name: GLIBC_(\S+)", listing):
            if not version[0].isdigit() or numbers(version) > numbers(glibc):
                sys.exit(f"ferry: {path} needs GLIBC_{version}, which glibc {glibc} lacks. Link it with that sysroot")


def metadata() -> bytes:
    fields = f"""\
Metadata-Version: 2.1
Name: ferry-mpi
Version: {VERSION}
Summary: An MPI library and launcher: mpiexec, mpicc, the libraries and the headers
License: MIT
Classifier: Operating System :: POSIX :: Linux
Description-Content-Type: text/markdown

"""
    return fields.encode() + (ROOT / "README.md").read_bytes()


def files_of(tree: Path) -> list[Path]:
    return sorted(path for path in tree.rglob("*") if path.is_file())


def place_in_wheel(path: Path) -> str:
    """Both places are below the environment's root, where mpi4py looks for lib/libmpi.so.12."""
    return f"{STEM}.data/scripts/{path.name}" if path.parts[0] == "bin" else f"{STEM}.data/data/{path}"


def is_elf(content: bytes) -> bool:
    return content.startswith(b"\x7fELF")


def numbers(version: str) -> list[int]:
    return [int(number) for number in version.split(".")]


def digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    _, staged, oldest, output = sys.argv
    require_glibc(Path(staged), oldest)
    print(write_wheel(Path(staged), f"manylinux_{oldest.replace('.', '_')}_{platform.machine()}", Path(output)))
