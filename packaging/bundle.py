"""Puts the toolchain's shared libraries into a wheel, with private names for all their symbols.

auditwheel bundles most libraries, but takes the C++ runtime from the host, and RHEL 8's is too old
for ours. Two C++ runtimes in one process would bind to each other's symbols, and so would two
copies of protobuf or OpenSSL. Once the symbols are renamed, the bundled libraries can only bind to
each other, as if they had been linked statically.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile

PLATFORM = "manylinux_2_28_x86_64"
RUNTIME, PRIVATE_RUNTIME = "libstdc++.so.6", "libshardkeep-stdc++.so.6"
# The runtime's version names, mapped to private names of the same length. The original names would
# refer to the host's runtime.
PRIVATE_VERSIONS = {b"\0GLIBCXX_": b"\0SKEPCXX_", b"\0CXXABI_": b"\0SKPABI_"}
# Every host has these libraries. The unwinder must be the one that the rest of the process uses.
FROM_HOST = {"libgcc_s.so.1", "libz.so.1"}


def run(*command: object, **variables: str) -> str:
    words = [str(word) for word in command]
    return subprocess.check_output(words, text=True, env=os.environ | variables)


def binaries_in(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        if path.is_file() and path.read_bytes().startswith(b"\x7fELF"):
            yield path


def libraries_of(binaries: list[Path], toolchain: Path) -> dict[str, Path]:
    """Maps the soname of each toolchain library that the binaries load to its path.

    This includes the libraries that they load indirectly.
    """
    listing = run("ldd", *binaries, LD_LIBRARY_PATH=str(toolchain / "lib"))
    found = {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (.+) \(", listing)}
    ours = {name: path for name, path in found.items() if path.is_relative_to(toolchain)}
    return {name: path for name, path in ours.items() if name not in FROM_HOST}


def symbols_of(libraries: list[Path]) -> set[str]:
    listing = run("nm", "--dynamic", "--defined-only", "--without-symbol-versions", *libraries)
    # Symbols of type A are the names of versions, and are left out.
    return set(re.findall(r"^[0-9a-f]+ [^A] (\S+)$", listing, re.MULTILINE))


def make_private(binary: Path, renames: Path) -> None:
    # The linker's hash of each version name is left unchanged. It still matches, because it is
    # unchanged in both the library and its users.
    with binary.open("r+b") as file:
        strings = ELFFile(file).get_section_by_name(".dynstr")
        assert strings is not None
        data = strings.data()
        for old, new in PRIVATE_VERSIONS.items():
            data = data.replace(old, new)
        file.seek(strings["sh_offset"])
        file.write(data)
    run("strip", "--strip-unneeded", binary)
    run("patchelf", "--remove-rpath", binary)
    run("patchelf", "--replace-needed", RUNTIME, PRIVATE_RUNTIME, binary)
    run("patchelf", "--rename-dynamic-symbols", renames, binary)


def copy_licences(libraries: list[Path], toolchain: Path, folder: Path) -> None:
    names = {str(library.relative_to(toolchain)) for library in libraries}
    for record in (toolchain / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if names.isdisjoint(package["files"]):
            continue
        (own := folder / package["name"]).mkdir(parents=True)
        (own / "NOTICE").write_text("{name} {version}, under {license}\n".format_map(package))
        if (texts := Path(package["link"]["source"], "info/licenses")).is_dir():
            shutil.copytree(texts, own, dirs_exist_ok=True)


def bundle(wheel: Path, toolchain: Path, output: Path, scratch: Path) -> None:
    run(sys.executable, "-m", "wheel", "unpack", "--dest", scratch / "wheel", wheel)
    (contents,) = (scratch / "wheel").iterdir()
    binaries = list(binaries_in(contents))
    libraries = libraries_of(binaries, toolchain)
    (metadata,) = contents.glob("*.dist-info")
    copy_licences(list(libraries.values()), toolchain, metadata / "licenses")

    # An allocator's malloc has to keep its name in order to replace the C library's malloc.
    c_library = symbols_of(list(toolchain.glob("*/sysroot/lib64/libc.so.6")))
    private = symbols_of(list(libraries.values())) - c_library
    (renames := scratch / "renames").write_text("".join(f"{one} sk{one}\n" for one in private))
    (staged := scratch / "libraries").mkdir()
    for name, path in libraries.items():
        shutil.copy(path, staged / (PRIVATE_RUNTIME if name == RUNTIME else name))
    for binary in [*binaries, *staged.iterdir()]:
        make_private(binary, renames)
    run("patchelf", "--set-soname", PRIVATE_RUNTIME, staged / PRIVATE_RUNTIME)

    run(sys.executable, "-m", "wheel", "pack", "--dest-dir", scratch, contents)
    repair = ["auditwheel", "repair", "--plat", PLATFORM, "--only-plat", "--wheel-dir", output]
    run(*repair, *scratch.glob("*.whl"), LD_LIBRARY_PATH=str(staged))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--toolchain", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bundle(flags.wheel, flags.toolchain.resolve(), flags.output, Path(scratch))


if __name__ == "__main__":
    main()
