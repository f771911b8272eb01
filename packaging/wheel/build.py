"""Writes an install of rmpi as a wheel. scripts/package runs this.

The install becomes the wheel's data, so pip lays bin, include and lib over the environment's own.
"""

from __future__ import annotations

import argparse
import base64
import csv
import hashlib
import io
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# What every manylinux system has, apart from glibc's loader.
SYSTEM_LIBRARIES = {"libc.so.6", "libdl.so.2", "libgcc_s.so.1", "libm.so.6"}
SYSTEM_LIBRARIES |= {"libpthread.so.0", "librt.so.1", "libutil.so.1"}
# manylinux_2_17 is the oldest tag whose glibc Rust supports. It promises this libgcc.
OLDEST_GLIBC = (2, 17)
PROMISED_LIBGCC = (4, 8)


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def write_stub(stub: Path, library: Path) -> None:
    """Writes a shared library with no code, whose only effect is to load `library`."""
    # An RPATH, unlike a RUNPATH, wins over another MPI on LD_LIBRARY_PATH.
    rpath = os.path.normpath(os.path.join("$ORIGIN", os.path.relpath(library.parent, stub.parent)))
    flags = f"-Wl,-soname,{stub.name},--no-as-needed,--disable-new-dtags,-rpath,{rpath},-z,noexecstack"
    compiler = os.environ.get("CC", "cc")
    subprocess.run([compiler, "-shared", "-nostdlib", flags, "-o", str(stub), str(library)], check=True)


def replace_symlinks(prefix: Path) -> None:
    """A wheel cannot hold symbolic links, and a copy of an MPI library would be a second MPI in a process."""
    targets = {path: path.resolve(strict=True) for path in prefix.rglob("*") if path.is_symlink()}
    for link, target in targets.items():
        link.unlink()
        if not target.match("libmpi*.so*"):
            shutil.copy(target, link)
        elif link.suffix == ".so" and target.name.startswith(link.name + "."):
            # Only the linker looks for this name, and it takes a script in place of a library.
            link.write_text(f"INPUT({target.name})\n")
        else:
            write_stub(link, target)


def serve_mpi4py(prefix: Path) -> None:
    """mpi4py's wheel loads lib/libmpi.so of its environment, and has no build for the standard ABI."""
    library = prefix / "lib/mpich-abi/libmpi.so.12"
    if library.exists():
        write_stub(prefix / "lib/libmpi.so", library)
    else:
        print("scripts/package: the install lacks MPICH's ABI, which mpi4py's wheel needs", file=sys.stderr)


def required_glibc(binary: Path, own_libraries: set[str]) -> tuple[int, int]:
    """The oldest glibc that runs `binary`. Exits if it needs anything that manylinux does not promise."""
    command = ["readelf", "--wide", "--dynamic", "--version-info", str(binary)]
    report = subprocess.check_output(command, text=True, env={**os.environ, "LC_ALL": "C"})
    for library in re.findall(r"\(NEEDED\).*\[(.*)\]", report):
        if library not in SYSTEM_LIBRARIES | own_libraries and not library.startswith("ld-linux"):
            sys.exit(f"scripts/package: {binary.name} needs {library}, which a manylinux wheel cannot use")

    required = OLDEST_GLIBC
    for name in re.findall(r"Name: (\S+) +Flags: \S+ +Version:", report):
        # Packed relocations came with glibc 2.36.
        version = re.match(r"(GLIBC|GCC)_(\d+)\.(\d+)", name.replace("GLIBC_ABI_DT_RELR", "GLIBC_2.36"))
        if version and version[1] == "GLIBC":
            required = max(required, (int(version[2]), int(version[3])))
        elif not version or (int(version[2]), int(version[3])) > PROMISED_LIBGCC:
            sys.exit(f"scripts/package: {binary.name} needs {name}, which a manylinux wheel cannot use")
    return required


def wheel_tag(files: list[Path], machine: str) -> str:
    binaries = [path for path in files if is_elf(path)]
    names = {path.name for path in binaries}
    major, minor = max(required_glibc(path, names) for path in binaries)
    return f"py3-none-manylinux_{major}_{minor}_{machine}"


def metadata(manual: Path, version: str, tag: str) -> dict[str, bytes]:
    """The files of the .dist-info folder, apart from RECORD."""
    licenses = sorted(manual.glob("LICENSE*"))
    fields = [
        "Metadata-Version: 2.4",
        "Name: rmpi",
        f"Version: {version}",
        "Summary: An implementation of the Message Passing Interface",
        "License-Expression: MIT OR Apache-2.0",
        *(f"License-File: {path.name}" for path in licenses),
        "Description-Content-Type: text/markdown",
    ]
    return {
        "METADATA": "\n".join([*fields, "", ""]).encode() + (manual / "README.md").read_bytes(),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: rmpi\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
        **{f"licenses/{path.name}": path.read_bytes() for path in licenses},
    }


def write_wheel(prefix: Path, manual: Path, version: str, machine: str, output: Path) -> None:
    files = sorted(path for path in prefix.rglob("*") if path.is_file())
    stem, tag = f"rmpi-{version}", wheel_tag(files, machine)
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(output / f"{stem}-{tag}.whl", "w") as wheel:

        def add(name: str, content: bytes, mode: int = stat.S_IFREG | 0o644) -> None:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = mode << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            rows.writerow([name, f"sha256={digest}", len(content)])

        for path in files:
            add(f"{stem}.data/data/{path.relative_to(prefix)}", path.read_bytes(), path.stat().st_mode)
        for name, content in metadata(manual, version, tag).items():
            add(f"{stem}.dist-info/{name}", content)
        rows.writerow([f"{stem}.dist-info/RECORD", "", ""])
        add(f"{stem}.dist-info/RECORD", record.getvalue().encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="the install, with the manual in share/doc/rmpi")
    parser.add_argument("version")
    parser.add_argument("machine", help="the install's processor, as `uname -m` names it")
    parser.add_argument("output", type=Path, help="the folder for the wheel")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch).resolve() / "rmpi"
        shutil.copytree(arguments.tree, prefix, symlinks=True)
        # `pip uninstall` would leave the nested folders of the manuals and the completions behind.
        shutil.rmtree(prefix / "share")
        replace_symlinks(prefix)
        serve_mpi4py(prefix)
        manual = arguments.tree / "share/doc/rmpi"
        write_wheel(prefix, manual, arguments.version, arguments.machine, arguments.output)


if __name__ == "__main__":
    main()
