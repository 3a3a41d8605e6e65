"""The `onnx` package, which is optional and slow to import, so is imported when it is first used."""

from typing import Any


class _Deferred:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            import onnx.inliner
        except ImportError as error:
            raise ImportError(f"ONNX models need the onnx package: pip install 'rgtensor[onnx]' ({error})") from error
        return vars(self).setdefault(name, getattr(onnx, name))


onnx: Any = _Deferred()
