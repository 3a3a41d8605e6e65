"""Zip and tar archives. A member that is not compressed is a part of the archive's file, and so can be mapped."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ...dtype import dtypes
from ...operations.arguments import Devices
from ...stored import Source
from ...tensor import Tensor
from .elements import read_tensor
from .opening import File, naming_faults, not_a, opened

if TYPE_CHECKING:
    import zipfile

_ZIP_START = b"PK\x03\x04"
_ZIP_HEADER = struct.Struct("<4s22xHH")
_COMPRESSED_STARTS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
_PIECE_BYTES = 1 << 20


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


@contextlib.contextmanager
def zip_archive(source: Source) -> Iterator[zipfile.ZipFile]:
    import zipfile

    with naming_faults(source):
        if not zipfile.is_zipfile(source.stream):
            if is_zip(source):
                raise ValueError(f"{source.name} is truncated: the list of members that ends a zip archive is missing")
            raise not_a("a zip archive", source)
        with zipfile.ZipFile(source.stream) as archive:
            yield archive


def zip_member(source: Source, archive: zipfile.ZipFile, info: zipfile.ZipInfo, checks_crc: bool) -> Member:
    if info.flag_bits & 1:
        raise ValueError(f"{source.name}: the member {info.filename} is encrypted")
    if info.compress_type != zipfile.ZIP_STORED:
        return Member(Source(source.name, archive.open(info), info.file_size), 0, info.file_size)
    header = source.read(max(info.header_offset, 0), _ZIP_HEADER.size)
    if len(header) < _ZIP_HEADER.size or not header.startswith(_ZIP_START):
        raise ValueError(f"{source.name} is damaged: the member {info.filename} is not where its list says")
    offset = info.header_offset + _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(header)[1:])
    source.check_end(f"the member {info.filename}", offset + info.file_size)
    if checks_crc:
        with archive.open(info) as stream:
            while stream.read(_PIECE_BYTES):
                pass
    return Member(source, offset, info.file_size)


@contextlib.contextmanager
def tar_members(source: Source) -> Iterator[dict[str, Member]]:
    import tarfile

    is_compressed = not is_tar(source) and source.read(0, 6).startswith(_COMPRESSED_STARTS)
    source.stream.seek(0)
    with naming_faults(source), contextlib.ExitStack() as stack:
        try:
            archive = stack.enter_context(tarfile.open(fileobj=source.stream))
        except tarfile.ReadError:
            if is_tar(source) or is_compressed:
                raise ValueError(f"{source.name} is truncated or damaged, or holds no tar archive") from None
            raise not_a("a tar archive", source) from None
        members = {}
        for info in archive.getmembers():
            if info.isreg() and not (is_compressed or info.issparse()):
                source.check_end(f"the member {info.name}", info.offset_data + info.size)
                members[info.name] = Member(source, info.offset_data, info.size)
            elif (info.isreg() or info.islnk()) and (stream := archive.extractfile(info)):
                size = info.size if info.isreg() else archive.getmember(info.linkname).size
                members[info.name] = Member(Source(source.name, stream, size), 0, size)
        # tarfile takes a broken header for the end. Reading on also checks a compressed file's sum.
        rest = archive.fileobj
        rest.seek(archive.offset)
        if rest.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError(f"{source.name} is truncated or damaged after its first {len(members)} files")
        while is_compressed and rest.read(_PIECE_BYTES):
            pass
        yield members


def zip_extract(t: File, device: Devices = None) -> dict[str, Tensor]:
    """The bytes of each file in a zip archive, by its name."""
    with opened(t) as source, zip_archive(source) as archive:
        files = [info for info in archive.infolist() if not info.filename.endswith("/")]
        return {info.filename: zip_member(source, archive, info, checks_crc=True).tensor(device) for info in files}


def tar_extract(t: File, device: Devices = None) -> dict[str, Tensor]:
    """The bytes of each file in a tar archive, which may be compressed, by its name."""
    with opened(t) as source, tar_members(source) as members:
        return {name: member.tensor(device) for name, member in members.items()}
