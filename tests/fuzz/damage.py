"""Changes to a file's bytes, as disks, downloads and faulty writers make them. Each takes bytes and gives others."""

import copy
import io
import json
import pickle
import pickletools
import re
import tarfile
import zipfile

NUMBERS = [0, 1, 2, 3, 4, 7, 8, 16, 32, 64, 255, 256, -1, -2, 2**16, 2**29, 2**31 - 1, 2**32 - 1, 2**32, 2**40, 2**55]
NUMBERS += [2**62, 2**63 - 1, -(2**63), 2**64 - 1]
TEXTS = ["", "0", "-1", "9" * 30, ".", "../other", "é\0", "n" * 5000]
OTHERS = [None, True, 0.5, float("inf"), float("nan"), 10**400, [], [[]], {}, [1] * 70, [0, 2**55, 2**55], [3, 2]]


def of_bytes(data, rng):
    """With no regard for the format."""
    at, size = rng.randrange(len(data) or 1), rng.choice([1, 4, 16, 512])
    before, piece, after = data[:at], data[at : at + size], data[at + size :]
    flipped = (int.from_bytes(piece, "little") ^ 1 << rng.randrange(8)).to_bytes(size, "little")
    middle = rng.choice([flipped, flipped, flipped, bytes(size), b"", piece * 2])
    return before if rng.random() < 0.2 else before + middle + after


def another(value, rng, neighbours=()):
    """A likely mistake for a number or a text. `neighbours` are the file's other values."""
    alike = [each for each in neighbours if type(each) is type(value)] or [value]
    if type(value) is int:
        return rng.choice([value + 1, value - 1, value * 2, value // 2, rng.choice(alike), *rng.sample(NUMBERS, 4)])
    if type(value) is bytes:
        return rng.choice([of_bytes(value, rng), value * 2, rng.choice(alike)])
    if type(value) is str:
        return rng.choice([value[:-1], rng.choice(TEXTS), rng.choice(alike), rng.choice(alike)])
    return rng.choice([*alike, 0.0, -1.0, 1e30, float("nan")])


def of_field(data, rng, fields, order="little"):
    """`fields` has the offset and width of each number."""
    values = [int.from_bytes(data[at : at + width], order) for at, width in fields]
    (at, width), value = rng.choice(list(zip(fields, values)))
    return data[:at] + (another(value, rng, values) % 256**width).to_bytes(width, order) + data[at + width :]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def of_json(data, rng, words=()):
    everywhere = list(places(root := [json.loads(data)]))
    values = [*(holder[key] for holder, key in everywhere), *words]
    (holder, key), kind = rng.choice(everywhere), rng.random()
    if kind < 0.1 and holder is not root:
        del holder[key]
    elif kind < 0.2 and isinstance(holder, dict):
        # As text, since the new name may be another's.
        new = another(key, rng, [name for _, name in everywhere])
        return data.replace(json.dumps(key).encode(), json.dumps(new).encode(), 1)
    else:
        holder[key] = copy.deepcopy(rng.choice(OTHERS) if kind < 0.4 else another(holder[key], rng, values))
    return json.dumps(root[0]).encode() if kind < 0.99 else b'{"a":' * 5000


def of_pickles(data, rng):
    """Changes, drops or repeats an instruction. Bytes between the pickles stay."""
    steps = []
    for start in re.finditer(b"\x80\x02", data):
        (stream := io.BytesIO(data)).seek(start.start())
        try:
            steps += [(code, value, at, stream.tell()) for code, value, at in pickletools.genops(stream)]
        except ValueError:
            continue
    kinds = rng.choice([("BININT",), ("BININT",), ("BINUNICODE", "GLOBAL", "BINGET"), ("",)])
    steps = [step for step in steps if step[0].name.startswith(kinds)]
    if not steps:
        return data
    code, value, start, end = rng.choice(steps)
    if code.name.startswith(("BININT", "BINUNICODE")):
        value = rng.choice(OTHERS) if rng.random() < 0.1 else another(value, rng, [step[1] for step in steps])
        new = pickletools.optimize(pickle.dumps(value, 2))[2:-1]
    else:
        alike = [data[at:to] for other, _, at, to in steps if other is code]
        new = rng.choice([b"", data[start:end] * 2, *rng.choices(alike, k=4), rng.choice(pickletools.opcodes).code])
    return data[:start] + (new.encode("latin-1") if isinstance(new, str) else new) + data[end:]


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return stream.getvalue()


def tarred(members, **options):
    """A text is the target of a hard link."""
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w", **options) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname, data = tarfile.LNKTYPE, data, b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
        return stream.getvalue() + bytes(2 * tarfile.BLOCKSIZE)


# The widths of the numbers that follow each signature, and of the start of a member's name.
ZIP_RECORDS = {
    b"PK\3\4": [2, 2, 2, 4, 4, 4, 4, 2, 2, 1],
    b"PK\1\2": [2, 2, 2, 2, 4, 4, 4, 4, 2, 2, 2, 2, 2, 4, 4, 1],
    b"PK\5\6": [2, 2, 2, 2, 4, 4, 2],
    b"PK\6\6": [8, 2, 2, 4, 4, 8, 8, 8, 8],
}


def of_zip_records(data, rng):
    fields = [
        (found.end() + sum(widths[:at]), width)
        for signature, widths in ZIP_RECORDS.items()
        for found in re.finditer(signature, data)
        for at, width in enumerate(widths)
    ]
    return of_field(data, rng, fields)


def of_tar_headers(data, rng):
    """Changes a member's name, size, type or target, and mends the header's checksum."""
    starts = [found.start() - 257 for found in re.finditer(b"ustar", data)]
    start, other = rng.choice(starts), rng.choice(starts)
    header, name = bytearray(data[start : start + 512]), data[other : other + 100]
    size = another(tarfile.nti(data[other + 124 : other + 136]), rng)
    new_size, new_type = tarfile.itn(size, 12, tarfile.GNU_FORMAT), rng.choice(b"01257LKSxgZ").to_bytes()
    at, new = rng.choice([(0, name), (157, name), (124, new_size), (124, new_size), (156, new_type)])
    header[at : at + len(new)] = new
    header[148:156] = b"%06o\0 " % tarfile.calc_chksums(header)[0]
    return data[:start] + header + data[start + 512 :]


def fields_of(message):
    """Each field that is set, at any depth."""
    for field, value in message.ListFields():
        yield message, field, list(value) if field.is_repeated else [value]
        for inner in (value if field.is_repeated else [value]) if field.message_type else ():
            yield from fields_of(inner)


def of_message(message, rng):
    """Changes a protocol buffer in place."""
    everywhere = list(fields_of(message))
    holder, field, values = rng.choice(everywhere)
    at, kind = rng.randrange(len(values)), rng.random()
    if kind < 0.15 or field.message_type:
        values[at : at + 1] = rng.choice([[], [values[at]] * 2]) if field.is_repeated else []
    else:
        neighbours = [each for _, other, found in everywhere if other is field or kind < 0.3 for each in found]
        values[at] = another(values[at], rng, neighbours)
        if type(values[at]) is int:
            half = 1 << (63 if field.cpp_type == field.CPPTYPE_INT64 else 31)
            values[at] = (values[at] + half) % (2 * half) - half
        if field.enum_type and values[at] not in field.enum_type.values_by_number:
            values[at] = rng.choice(field.enum_type.values).number
    holder.ClearField(field.name)
    if field.is_repeated:
        getattr(holder, field.name).extend(values)
    elif values:
        setattr(holder, field.name, values[0])
