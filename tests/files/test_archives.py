"""`tar_extract` and `zip_extract`."""

import io
import tarfile
import zipfile

import numpy as np
import pytest
from rgtensor import Tensor
from rgtensor.nn.state import tar_extract, zip_extract

FILES = {"a.txt": b"hello", "földer/" + "long" * 40: np.random.default_rng(0).bytes(100_001), "empty": b""}


def write_tar(path, compression=""):
    with tarfile.open(path, f"w:{compression}") as archive:
        folder = tarfile.TarInfo("földer")
        folder.type = tarfile.DIRTYPE
        archive.addfile(folder)
        for name, data in FILES.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def write_zip(path, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.mkdir("földer")
        for name, data in FILES.items():
            archive.writestr(name, data)


KINDS = [(write_tar, tar_extract, each) for each in ("", "gz", "bz2", "xz")]
KINDS += [(write_zip, zip_extract, each) for each in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "archive.bin"


@pytest.mark.parametrize(("write", "extract", "compression"), KINDS)
def test_each_file_comes_back(device, path, write, extract, compression):
    write(path, compression)
    for source in (path, Tensor(path)):
        assert {name: bytes(tensor.data()) for name, tensor in extract(source).items()} == FILES


@pytest.mark.parametrize(("write", "extract", "compression"), KINDS)
def test_a_truncated_archive_is_named(path, write, extract, compression):
    write(path, compression)
    whole = path.read_bytes()
    end = len(whole.rstrip(b"\0"))
    for length in (300, 1024, 1536, 2048, 2100, 2560, 50_000, end - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"archive\.bin is truncated"):
            extract(path)


@pytest.mark.parametrize(("write", "extract", "compression"), KINDS[1:])
def test_a_changed_byte_is_found_where_there_is_a_checksum(path, write, extract, compression):
    write(path, compression)
    data = bytearray(path.read_bytes())
    data[50_000] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"archive\.bin is truncated or damaged"):
        extract(path)


def test_a_hard_link_has_its_targets_bytes(path):
    write_tar(path)
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.LNKTYPE, "a.txt"
        archive.addfile(link)
    assert bytes(tar_extract(path)["link"].data()) == b"hello"


def test_the_other_kind_of_archive_is_named(path):
    write_tar(path)
    with pytest.raises(ValueError, match=r"archive\.bin is not a zip archive.*use tar_extract"):
        zip_extract(path)
    write_zip(path)
    with pytest.raises(ValueError, match=r"archive\.bin is not a tar archive.*use zip_extract"):
        tar_extract(path)
