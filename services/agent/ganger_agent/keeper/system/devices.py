"""Closes character devices to the processes of a cgroup."""

# ruff: noqa: PTH123
import errno
import os
import struct
from collections.abc import Sequence

Device = Sequence[int]
"""A major and a minor number."""

_BPF_CALLS = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361, "s390x": 351}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE = 15, 6
_ALLOW_MULTI = 2
"""The flag that lets our filter hold beside systemd's above, and container runtimes' below."""
_CHARACTER_DEVICE = 2
_LOAD_WORD, _AND, _SKIP_UNLESS_EQUAL, _SET, _EXIT = 0x61, 0x57, 0x55, 0xB7, 0x95
_VERDICT, _CONTEXT, _KIND, _MAJOR, _MINOR = range(5)
"""Registers."""


def deny(cgroup: str, version: int, devices: Sequence[Device]) -> None:
    if version == 1:
        with open(f"{cgroup}/devices.deny", "wb", buffering=0) as file:
            for major, minor in devices:
                file.write(f"c {major}:{minor} rwm".encode())
        return
    try:
        _attach(cgroup, _program(devices))
    except OSError as error:
        raise OSError(error.errno, error.strerror, f"a device filter on {cgroup}") from None


def _program(devices: Sequence[Device]) -> bytes:
    """In BPF. The kernel passes the kind of access, the major and the minor; 0 denies it."""
    steps = [
        _step(_LOAD_WORD, _KIND, source=_CONTEXT, offset=0),
        _step(_AND, _KIND, value=0xFFFF),
        _step(_LOAD_WORD, _MAJOR, source=_CONTEXT, offset=4),
        _step(_LOAD_WORD, _MINOR, source=_CONTEXT, offset=8),
        _step(_SET, _VERDICT, value=1),
    ]
    for major, minor in devices:
        steps += [
            _step(_SKIP_UNLESS_EQUAL, _KIND, offset=3, value=_CHARACTER_DEVICE),
            _step(_SKIP_UNLESS_EQUAL, _MAJOR, offset=2, value=major),
            _step(_SKIP_UNLESS_EQUAL, _MINOR, offset=1, value=minor),
            _step(_SET, _VERDICT, value=0),
        ]
    return b"".join([*steps, _step(_EXIT, 0)])


def _step(code: int, target: int, *, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    little_endian = struct.pack("=H", 1)[0]
    registers = source << 4 | target if little_endian else target << 4 | source
    return struct.pack("=BBhi", code, registers, offset, value)


def _attach(cgroup: str, program: bytes) -> None:
    """The cgroup holds the program from then on."""
    import ctypes

    if (call := _BPF_CALLS.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    libc = ctypes.CDLL(None, use_errno=True)

    def bpf(command: int, fields: bytes) -> int:
        numbers = map(ctypes.c_long, (call, command))
        if (answer := int(libc.syscall(*numbers, fields, ctypes.c_long(len(fields))))) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return answer

    code, licence = ctypes.create_string_buffer(program), ctypes.create_string_buffer(b"")
    addresses = map(ctypes.addressof, (code, licence))
    loaded = bpf(
        _PROG_LOAD, struct.pack("=IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(program) // 8, *addresses)
    )
    try:
        target = os.open(cgroup, os.O_RDONLY)
        try:
            fields = struct.pack("=IIII", target, loaded, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI)
            bpf(_PROG_ATTACH, fields)
        finally:
            os.close(target)
    finally:
        os.close(loaded)
