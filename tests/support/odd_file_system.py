"""Controls odd_file_system.cc."""

import ctypes
import mmap
import os

from programs import BUILD

_NUMBERS = """countdown error takes_effect failing_lookups stated_alignment real_alignment
    refuses_direct_flag fallocate_error fired direct_bytes"""


class Settings(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int64) for name in _NUMBERS.split()),
        ("hidden", ctypes.c_char * 64),
    ]

    def reset(self, **values):
        ctypes.memset(ctypes.addressof(self), 0, ctypes.sizeof(self))
        for name, value in values.items():
            setattr(self, name, value)


def environment(tmp_path):
    """For programs that are to find tmp_path/odd odd."""
    (tmp_path / "odd").mkdir()
    (tmp_path / "settings").write_bytes(bytes(Settings()))
    return os.environ | {
        "LD_PRELOAD": str(BUILD / "lib/libodd_file_system.so"),
        "ODD_ROOT": str(tmp_path / "odd"),
        "ODD_SETTINGS": str(tmp_path / "settings"),
    }


def settings(path):
    with open(path, "r+b") as file:
        return Settings.from_buffer(mmap.mmap(file.fileno(), 0))
