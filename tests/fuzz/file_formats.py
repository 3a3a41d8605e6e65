"""For each format: `write` fills a folder with valid files and gives the path to load, `damage` changes one file's
structure, and `load` and `reference` are our reader and the format's own. `needs` has the optional packages."""

import bz2
import collections
import functools
import gzip
import io
import json
import lzma
import pickle
import struct
import tarfile
import tempfile
import types
import zipfile

import numpy as np
import rgtensor
import safetensors.numpy
from rgtensor import dtypes, nn
from rgtensor.dtype import to_numpy_dtype
from rgtensor.nn import state
from rgtensor.nn.files.gguf import QUANTIZED
from rgtensor.webgpu.tuning import TuningCache

from . import damage

SHAPES = [(), (3,), (2, 3), (4, 1, 2), (0, 2)]
# Of floats, this many are mapped.
MAPPED = (128, 130)


class TooLarge(Exception):
    """The file is a program that asks for much memory."""


def arrays(rng, kinds, prefix="w"):
    shapes = rng.choices(SHAPES, k=3) + [MAPPED] * (rng.random() < 0.2)
    counted = [np.arange(1, 1 + np.prod(shape)).reshape(shape) % 100 for shape in shapes]
    return {f"{prefix}{at}": np.asarray(each).astype(rng.choice(kinds)) for at, each in enumerate(counted)}


class Safetensors:
    needs = ()
    load = staticmethod(state.safe_load)
    kinds = {name: to_numpy_dtype(dtype) for name, dtype in state.safe_dtypes.items()}  # noqa: RUF012

    def write(self, folder, rng, name="w"):
        path = folder / f"{name}.safetensors"
        safetensors.numpy.save_file(arrays(rng, list(self.kinds.values()), name), path, {"step": "3"})
        return path

    def damage(self, data, rng):
        end = 8 + int.from_bytes(data[:8], "little")
        header = damage.of_json(data[8:end], rng, [*self.kinds, "F8_E4M3", "F4"])
        return struct.pack("<Q", len(header)) + header + data[end:]

    def reference(self, path):
        stored = safetensors.deserialize(path.read_bytes())
        return {name: np.frombuffer(x["data"], self.kinds[x["dtype"]]).reshape(x["shape"]) for name, x in stored}


class Shards(Safetensors):
    def write(self, folder, rng):
        paths = [Safetensors.write(self, folder, rng, name) for name in "ab"]
        places = {key: path.name for path in paths for key in sorted(Safetensors.reference(self, path))}
        (index := folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
        return index

    def damage(self, data, rng):
        return damage.of_json(data, rng) if data.startswith(b'{"weight') else super().damage(data, rng)

    def reference(self, path):
        """`transformers` takes every tensor of each file that is listed."""
        names = sorted(set(json.loads(path.read_bytes())["weight_map"].values()))
        return {key: x for name in names for key, x in Safetensors.reference(self, path.parent / name).items()}


class OnlyTensors(pickle._Unpickler):
    """Lets PyTorch read a damaged pickle without calling whatever it has come to name."""

    def find_class(self, module, name):
        allowed = ("OrderedDict", "Storage", "Tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_parameter")
        assert module in ("collections", "torch", "torch._utils", "torch.storage")
        assert name.endswith(allowed) or name in vars(dtypes)
        return super().find_class(module, name)


class TorchZip:
    needs, is_zip = ("torch",), True
    load = staticmethod(state.torch_load)

    def write(self, folder, rng):
        import torch

        stored = {key: torch.from_numpy(x) for key, x in arrays(rng, "?BhqefdF").items()}
        base = torch.arange(24.0).reshape(2, 3, 4)
        views = [base.permute(2, 0, 1), base[1], base[:, 1, ::2], base[0, 0].expand(2, 4), torch.nn.Parameter(base)]
        views += [base.bfloat16(), (base * 1j).conj(), base.to(torch.uint16 if self.is_zip else torch.int32)]
        stored = {"model": collections.OrderedDict(stored), "views": rng.sample(views, 2), "step": 3}
        # The reference cannot read NumPy's arrays or modules safely.
        stored |= rng.choice([{}] * 10 + [{"array": np.ones((2, 3))}, {"module": torch.nn.PReLU()}])
        torch.save(stored, path := folder / "model.pt", _use_new_zipfile_serialization=self.is_zip)
        return path

    def damage(self, data, rng):
        if rng.random() < 0.25:
            return damage.of_zip_records(data, rng)
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        name = "model/data.pkl" if rng.random() < 0.8 else rng.choice(list(members))
        change = damage.of_pickles if name.endswith(".pkl") and rng.random() < 0.9 else damage.another
        members[name] = change(members[name], rng)
        return damage.zipped(members, rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))

    def reference(self, path):
        import torch

        if self.is_zip:
            # For a member that is marked as a folder, PyTorch gives memory that it has not filled.
            with zipfile.ZipFile(path) as archive:
                assert not any(info.external_attr & 0x10 for info in archive.infolist())
        module = types.ModuleType("only_tensors")
        module.Unpickler, module.load = OnlyTensors, lambda file, **options: OnlyTensors(file, **options).load()
        return torch.load(path, "cpu", module, weights_only=False)


class TorchLegacy(TorchZip):
    is_zip = False

    def damage(self, data, rng):
        return damage.of_pickles(data, rng)


class TorchTar(TorchZip):
    is_zip = False

    def write(self, folder, rng):
        """PyTorch no longer writes these."""
        import torch

        def pickled(*values):
            return b"".join(pickle.dumps(value, 2) for value in values)

        kind, code = rng.choice([(torch.FloatStorage, "f"), (torch.LongStorage, "q")])
        storages = pickled(1, (5, "cpu", kind)) + struct.pack(f"<q8{code}", 8, *range(8)) + pickled([(6, 5, 2, 4)])
        tensors = pickled(2, (7, 5, torch.FloatTensor)) + struct.pack("<i4x5q", 2, 3, 2, 1, 3, 0)
        tensors += pickled((8, 6, torch.FloatTensor)) + struct.pack("<i4x3q", 1, 2, 1, 1)
        pickler = pickle.Pickler(main := io.BytesIO(), 2)
        pickler.persistent_id = lambda value: str(value) if type(value) is int else None
        pickler.dump(collections.OrderedDict(a=7, b=8))
        members = {"pickle": main.getvalue(), "tensors": tensors, "storages": storages}
        (path := folder / "model.pth").write_bytes(damage.tarred(members))
        return path

    def damage(self, data, rng):
        if rng.random() < 0.15:
            return damage.of_tar_headers(data, rng)
        members = Tar().reference(io.BytesIO(data))
        name = rng.choice(list(members))
        # Each pickle ends in a full stop, and numbers may follow.
        starts = [at + 1 + 8 * step for at, byte in enumerate(members[name]) if byte == ord(".") for step in range(6)]
        numbers = functools.partial(damage.of_field, fields=[(at, 8) for at in starts])
        return damage.tarred(members | {name: rng.choice([damage.of_pickles, numbers])(bytes(members[name]), rng)})


class Gguf:
    needs, tensors_in_a_file = ("gguf",), 0
    load = staticmethod(state.gguf_load)

    def write(self, folder, rng):
        import gguf

        writer = gguf.GGUFWriter(folder / "model.gguf", "test", split_max_tensors=self.tensors_in_a_file)
        for key, value in {"count": 7, "rate": 0.5, "flag": True, "words": ["a", "世界"], "sizes": [1, 2]}.items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        if not self.tensors_in_a_file:
            writer.add_custom_alignment(rng.choice([8, 32, 64]))
        for name, array in arrays(rng, "efdbhiq").items():
            writer.add_tensor(name, np.atleast_1d(array))
        kind = gguf.GGMLQuantizationType[rng.choice(["BF16", *QUANTIZED])]
        blocks = np.frombuffer(rng.randbytes(2 * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8).reshape(2, -1)
        writer.add_tensor("packed", blocks, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return min(folder.iterdir())

    @staticmethod
    @functools.cache
    def numbers(data):
        """Where the header's numbers and letters are."""
        import gguf

        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(data)
            reader = gguf.GGUFReader(file.name)
        parts = [
            part for field in [*reader.fields.values(), *(x.field for x in reader.tensors)] for part in field.parts
        ]
        ends = [(part, part.ctypes.data - reader.data.ctypes.data + part.nbytes) for part in parts]
        return [
            (end - (1 + at) * part.itemsize, part.itemsize) for part, end in ends for at in range(min(part.size, 2))
        ]

    def reference(self, path):
        import gguf

        reader, tensors = gguf.GGUFReader(path), {}
        for each in reader.tensors:
            values = gguf.dequantize(each.data, each.tensor_type) if each.data.dtype == np.uint8 else each.data
            tensors[each.name] = (
                values.astype(to_numpy_dtype(dtypes.bfloat16)) if each.tensor_type.name == "BF16" else values
            )
        return {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}, tensors

    def damage(self, data, rng):
        fields = self.numbers(data)
        for _ in range(rng.choice([1, 1, 2])):
            data = damage.of_field(data, rng, fields)
        return data


class SplitGguf(Gguf):
    tensors_in_a_file = 2

    def reference(self, path):
        parts = [Gguf.reference(self, each) for each in sorted(path.parent.iterdir())]
        return parts[0][0], {name: values for _, tensors in parts for name, values in tensors.items()}


def members(rng):
    return {"a": b"hello", "b": rng.randbytes(rng.choice([600, 600, 70_000])), "é/" + "long" * 30: b"1" * 99, "c": b""}


class Tar:
    needs = ()
    load = staticmethod(state.tar_extract)

    def write(self, folder, rng):
        data = damage.tarred(members(rng) | {"link": "a"}, format=rng.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]))
        (path := folder / "files.tar").write_bytes(rng.choice([data, data, self.compressed(data, rng)]))
        return path

    def compressed(self, data, rng):
        quick = [
            lambda: gzip.compress(data, mtime=0),
            lambda: bz2.compress(data, 1),
            lambda: lzma.compress(data, preset=0),
        ]
        return rng.choice(quick)()

    def damage(self, data, rng):
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            archive.fileobj.seek(0)
            changed = damage.of_tar_headers(plain := archive.fileobj.read(), rng)
        changed = damage.of_tar_headers(changed, rng) if rng.random() < 0.3 else changed
        return changed if plain == data else self.compressed(changed, rng)

    def reference(self, path):
        with tarfile.open(**{"fileobj" if isinstance(path, io.BytesIO) else "name": path}) as archive:
            files = {info.name: None if info.issym() else archive.extractfile(info) for info in archive}
            return {name: np.frombuffer(file.read(), np.uint8) for name, file in files.items() if file}


class Zip:
    needs = ()
    load, damage = staticmethod(state.zip_extract), staticmethod(damage.of_zip_records)

    def write(self, folder, rng):
        compression = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED] * 2 + [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
        (path := folder / "files.zip").write_bytes(damage.zipped(members(rng), compression))
        return path

    def reference(self, path):
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/")]
            return {name: np.frombuffer(archive.read(name), np.uint8) for name in names}


class Mnist:
    """A path in place of a URL is neither fetched nor decompressed."""

    needs = ()

    def write(self, folder, rng):
        for part, count in (("train", rng.choice([5, 100])), ("t10k", 2)):
            images = struct.pack(">4I", 2051, count, 28, 28) + rng.randbytes(count * 784)
            (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(images)
            (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(struct.pack(">2I", 2049, count) + bytes(count))
        return folder

    def damage(self, data, rng):
        return damage.of_field(data, rng, [(2, 1), (3, 1), (4, 4), (8, 4), (12, 4)], "big")

    def load(self, path):
        return nn.datasets.mnist(url=str(path))

    def reference(self, path):
        """As most programs read them, with no regard for the headers."""
        return [
            np.fromfile(path / f"{part}-{kind}-ubyte.gz", np.uint8, offset=offset).reshape(shape)
            for part in ("train", "t10k")
            for kind, offset, shape in (("images-idx3", 16, (-1, 1, 28, 28)), ("labels-idx1", 8, -1))
        ]


class Cifar(Tar):
    names = (*(f"cifar/data_batch_{number}.bin" for number in range(1, 6)), "cifar/test_batch.bin")

    def write(self, folder, rng):
        batches = {name: b"".join(b"\7" + rng.randbytes(3072) for _ in range(2)) for name in self.names}
        (path := folder / "cifar.tar").write_bytes(damage.tarred(batches))
        return path

    def load(self, path):
        return nn.datasets.cifar(url=str(path))

    def reference(self, path):
        files = super().reference(path)
        *train, test = (files[name].reshape(-1, 3073) for name in self.names)
        return [x for rows in (np.concatenate(train), test) for x in (rows[:, 1:].reshape(-1, 3, 32, 32), rows[:, 0])]


# With the shapes of their weights. None has a `Loop`, which may rightly never end.
GRAPHS = {
    """{ c = Conv<pads = [1, 1], strides = [1], group = 1>(x, w)  p = MaxPool<kernel_shape = [2]>(c)
    k = Constant<value = int64[2] {1, -1}>()  y = Reshape(p, k) }""": (3, 2, 3),
    """{ f = Flatten<axis = 2>(x)  g = Gemm<transB = 1, alpha = 0.5>(f, w)  s = Softmax<axis = -1>(g)
    i = Constant<value_ints = [2, 0]>()  y = Gather<axis = 1>(s, i) }""": (3, 4),
    """<bool b = {1}, int64[1] a = {1}, int64[1] e = {3}> { s = Slice(w, a, e)  y = If(b) <
    then_branch = t () => (float[] u) { u = Add(x, s) }, else_branch = e () => (float[] v) { v = Neg(x) }> }""": (3, 4),
    """<int8[4] q = {1, -2, 3, 4}, float s = {0.5}, float16[1] h = {15360}> { d = DequantizeLinear(q, s)
    c = Cast<to = 1>(h)  m = Sum(x, d, c, w)  t = Transpose<perm = [2, 0, 1]>(m)  y = Concat<axis = 0>(t, t) }""": (4,),
    """{ m = MatMul(x, w)  y = own.Twice<slope = 0.5>(m) }  <domain: "own", opset_import: ["" : 17]>
    Twice<slope>(a) => (b) { c = Add(a, a)  b = LeakyRelu<alpha: float = @slope>(c) }""": (4, 3),
}


class Onnx:
    needs, is_external = ("onnx", "onnxruntime"), False
    inputs = types.MappingProxyType({"x": np.linspace(-1, 1, 8, dtype="f").reshape(1, 2, 4)})

    def write(self, folder, rng):
        import onnx

        body, shape = rng.choice(list(GRAPHS.items()))
        start = '<ir_version: 10, opset_import: ["" : 17, "own" : 1]> g (float[N, 2, 4] x) => (float[] y)'
        model, weight = onnx.parser.parse_model(start + body), np.cos(np.arange(np.prod(shape), dtype="f"))
        if self.is_external or rng.random() < 0.7:
            model.graph.initializer.append(onnx.numpy_helper.from_array(weight.reshape(shape), "w"))
        else:
            parts = onnx.numpy_helper.from_array(weight[:2], "w"), onnx.numpy_helper.from_array(np.array([1, 3]))
            model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, shape))
        path = folder / "model.onnx"
        onnx.save(model, path, save_as_external_data=self.is_external, location="model.data", size_threshold=0)
        return path

    def damage(self, data, rng):
        import onnx

        if len(data) < 150:
            # These are the weights.
            return damage.another(data, rng)
        model = onnx.ModelProto.FromString(data)
        damage.of_message(model.graph.initializer[-1] if self.is_external else model, rng)
        return model.SerializeToString()

    def load(self, path):
        model = None
        try:
            model = rgtensor.onnx.load(path)
            return model(**self.inputs)
        except MemoryError:
            import onnx

            if model or onnx.load(path, load_external_data=False).graph.sparse_initializer:
                raise TooLarge from None
            raise

    def reference(self, path):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=0)
        return dict(zip((each.name for each in session.get_outputs()), session.run(None, dict(self.inputs))))


class ExternalOnnx(Onnx):
    is_external = True


class Tuning:
    needs, damage = (), staticmethod(damage.of_json)

    def cache(self, path):
        cache = TuningCache(collections.defaultdict(str))
        cache.path = path
        return cache

    def write(self, folder, rng):
        for product in ("64x64x64", "8x512x8"):
            self.cache(path := folder / "tiles.json").record(product, [("4x4", rng.random()), ("8x8", rng.random())])
        return path

    def load(self, path):
        return self.cache(path).read()

    def reference(self, path):
        return {
            key: {tile: float(x) for tile, x in times.items()} for key, times in json.loads(path.read_bytes()).items()
        }


FORMATS = {
    "safetensors": Safetensors(),
    "shards": Shards(),
    "torch-zip": TorchZip(),
    "torch-legacy": TorchLegacy(),
    "torch-tar": TorchTar(),
    "gguf": Gguf(),
    "gguf-split": SplitGguf(),
    "tar": Tar(),
    "zip": Zip(),
    "mnist": Mnist(),
    "cifar": Cifar(),
    "onnx": Onnx(),
    "onnx-external": ExternalOnnx(),
    "tuning": Tuning(),
}
