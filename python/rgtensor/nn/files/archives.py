"""Zip and tar archives. A member that is not compressed is a part of the archive's file, and so can be mapped."""

from __future__ import annotations

import contextlib
import posixpath
import struct
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from ... import _native
from ...dtype import dtypes
from ...operations.arguments import Devices
from ...stored import Source
from ...tensor import Tensor
from .elements import read_tensor
from .opening import File, Refused, naming_faults, not_a, opened

if TYPE_CHECKING:
    import tarfile
    import zipfile

_ZIP_START = b"PK\x03\x04"
_ZIP_HEADER = struct.Struct("<26xHH")
_ZIP_END = struct.Struct("<4s6xH10x")
_COMPRESSED_STARTS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
_PIECE_BYTES = 1 << 20
# A member that claims to have shrunk more is measured before it is given memory.
_MAX_TRUSTED_RATIO = 16
# Of a long name or a list of attributes, which tarfile reads at once.
_MAX_TAR_HEADER_BYTES = 1 << 26


class Member(NamedTuple):
    source: Source
    offset: int
    size: int

    def tensor(self, device: Devices) -> Tensor:
        return read_tensor(self.source, self.offset, [self.size], dtypes.uint8, device)


def is_zip(source: Source) -> bool:
    return source.read(0, 4) == _ZIP_START


def is_tar(source: Source) -> bool:
    return source.read(257, 5) == b"ustar"


def _read_to_end(stream: IO[bytes]) -> int:
    """How many bytes were left. At its end, a stream that has a checksum checks it."""
    return sum(map(len, iter(lambda: stream.read(_PIECE_BYTES), b"")))


@contextlib.contextmanager
def zip_archive(source: Source) -> Iterator[zipfile.ZipFile]:
    import zipfile

    with naming_faults(source, "its zip archive"):
        if not zipfile.is_zipfile(source.stream):
            if is_zip(source):
                raise ValueError(f"{source.name} is truncated: the list of members that ends a zip archive is missing")
            raise not_a("a zip archive", source)
        with zipfile.ZipFile(source.stream) as archive:
            # zipfile ignores the count, so one wrong length in the list can hide the members after it.
            end = source.read(source.size - len(archive.comment) - _ZIP_END.size, _ZIP_END.size)
            (signature, count), found = _ZIP_END.unpack(end), len(archive.infolist())
            if signature == b"PK\x05\x06" and count not in (found & 0xFFFF, 0xFFFF):
                raise ValueError(f"its list has {found} of {count} members")
            yield archive


def zip_member(source: Source, archive: zipfile.ZipFile, info: zipfile.ZipInfo, checks_crc: bool) -> Member:
    """A compressed member's sum is checked in any case, once it is read to its end."""
    if info.flag_bits & 1:
        raise Refused(f"its member {info.filename} is encrypted")
    what, size, is_compressed = f"the member {info.filename}", info.file_size, bool(info.compress_type)
    if info.header_offset < 0 or source.read(info.header_offset, 4) != _ZIP_START:
        raise ValueError(f"{what} is not where its list says")
    # This also compares the name in the member's own header.
    stream = archive.open(info)
    name_and_extra = _ZIP_HEADER.unpack(source.read(info.header_offset, _ZIP_HEADER.size))
    offset = info.header_offset + _ZIP_HEADER.size + sum(name_and_extra)
    source.check_end(what, offset + info.compress_size)
    if is_compressed:
        is_trusted = 0 < size <= _MAX_TRUSTED_RATIO * info.compress_size
    else:
        is_trusted = size == info.compress_size and not checks_crc
    if not is_trusted and (found := _read_to_end(stream)) != size:
        raise ValueError(f"{what} has {found} of its {size} bytes")
    return Member(Source(source.name, stream, size), 0, size) if is_compressed else Member(source, offset, size)


def _open_tar(source: Source) -> tarfile.TarFile:
    import tarfile

    class Header(tarfile.TarInfo):
        """tarfile trusts each size, and a negative one can send it round for ever."""

        def _proc_member(self, archive: tarfile.TarFile) -> Any:
            is_extension = self.type in (b"L", b"K", b"x", b"X", b"g")
            if self.size >= 0 and not (is_extension and self.size > _MAX_TAR_HEADER_BYTES):
                member = super()._proc_member(archive)  # type: ignore[misc]
                if member.size >= 0:
                    return member
            raise tarfile.ReadError(f"the header of {self.name} has an impossible size")

    source.stream.seek(0)
    return tarfile.open(fileobj=source.stream, tarinfo=Header)


@contextlib.contextmanager
def tar_members(source: Source) -> Iterator[dict[str, Member]]:
    """Of the members with one name, the last. Folders, devices and symbolic links are left out."""
    import tarfile

    is_compressed = not is_tar(source) and source.read(0, 6).startswith(_COMPRESSED_STARTS)
    with naming_faults(source, "its tar archive"), contextlib.ExitStack() as stack:
        try:
            archive = stack.enter_context(_open_tar(source))
        except tarfile.ReadError:
            if is_tar(source) or is_compressed:
                raise ValueError(f"{source.name} is truncated or damaged, or holds no tar archive") from None
            raise not_a("a tar archive", source) from None
        members: dict[str, Member | None] = {}
        # What a hard link would mean at this point of the archive.
        targets: dict[str, Member | None] = {}
        for info in archive.getmembers():
            if info.islnk():
                if (target := posixpath.normpath(info.linkname)) not in targets:
                    raise ValueError(f"the member {info.name} is a link to {info.linkname}, which is not before it")
                member = targets[target]
            elif info.issym() or not (stream := archive.extractfile(info)):
                member = None
            elif is_compressed or info.issparse():
                member = Member(Source(source.name, stream, info.size), 0, info.size)
            else:
                source.check_end(f"the member {info.name}", info.offset_data + info.size)
                member = Member(source, info.offset_data, info.size)
            members[info.name] = targets[posixpath.normpath(info.name)] = member
        # tarfile takes a broken header for the end.
        rest: Any = archive.fileobj
        rest.seek(archive.offset)
        if rest.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError(f"{source.name} is truncated or damaged after its first {len(members)} members")
        if is_compressed:
            _read_to_end(rest)
        yield {name: member for name, member in members.items() if member}


def zip_extract(t: File, device: Devices = None) -> dict[str, Tensor]:
    """The bytes of each file in a zip archive, by its name."""
    device = _native.canonical_device(device)
    with opened(t) as source, zip_archive(source) as archive:
        files = [info for info in archive.infolist() if not info.filename.endswith("/")]
        return {info.filename: zip_member(source, archive, info, checks_crc=True).tensor(device) for info in files}


def tar_extract(t: File, device: Devices = None) -> dict[str, Tensor]:
    """The bytes of each file in a tar archive, which may be compressed, by its name."""
    device = _native.canonical_device(device)
    with opened(t) as source, tar_members(source) as members:
        return {name: member.tensor(device) for name, member in members.items()}
